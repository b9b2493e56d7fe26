"""Turns a user's file into text, replaces a file safely, and finds the files that ship."""

import gzip
import hashlib
import io
import math
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal

from causalsweep.core.errors import InputError, reason_of

MEGABYTE = 2**20
MAX_BYTES = 32 * MEGABYTE
"""The most that a graph, a table or a workbook may hold, once gzip is unpacked."""

_PACKAGE = Path(__file__).resolve().parent.parent


def expanded(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder. No shell does that in Python, or in `--flag=~/x`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on a name like "~old")


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(f"over the limit of {limit:,} {what}. Check that it is the right file.")


def read_bytes(path: Path, *, max_bytes: int) -> bytes:
    """The file's content; gzip is unpacked."""
    with _unpacked(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        size = f"{max_bytes / MEGABYTE:g} MB{' once unpacked' * isinstance(file, gzip.GzipFile)}"
        raise InputError(f"{path}: over the limit of {size}. Check that it is the right file.")
    return data


def read_text(path: Path, *, max_bytes: int) -> str:
    """The file's text with `\\n` line ends, whatever its encoding; gzip is unpacked."""
    return decode(read_bytes(path, max_bytes=max_bytes), path)


def decode(data: bytes, path: Path) -> str:
    """The text in the content of `path`, with `\\n` line ends."""
    text = data.decode(_encoding(data, path))
    if "\0" in text:
        raise _not_text(path)
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


@contextmanager
def open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Streams a file that may be larger than memory, with `\\n` line ends; gzip is unpacked.

    The first megabyte decides the encoding. A failure to read inside the block is an `InputError`.
    """
    with _unpacked(path) as file:
        whole = io.BufferedReader(file, MEGABYTE)
        start = whole.peek()  # since a pipe can't be rewound
        if len(start) == MEGABYTE:  # step back to where no encoding is inside a character
            ends = (at for at in range(MEGABYTE, 0, -4) if start[at - 2 : at].isascii())
            start = start[: next(ends, 0)]
        with io.TextIOWrapper(whole, _encoding(start, path)) as text:
            yield text


@contextmanager
def _unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        if "\0" in str(path):
            raise FileNotFoundError
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        return
    except FileNotFoundError:
        problem = "no such file. Check the path."
    except (gzip.BadGzipFile, EOFError, zlib.error):
        problem = "can't be read (the gzip data is damaged). Pack or fetch it again."
    except UnicodeDecodeError:
        problem = "part of it is not UTF-8 text. Save it in UTF-8."
    except OSError as error:
        problem = f"can't be read ({reason_of(error)}). Give a readable file."
    raise InputError(f"{path}: {problem}") from None


def _encoding(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    # The sample is one character, since scores made for prose would take `a → b` for Windows-1252.
    best = from_bytes(
        data,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        threshold=math.inf,
        steps=1,
        chunk_size=1,
        preemptive_behaviour=False,
    ).best()
    if best is None:
        raise _not_text(path)
    return "utf_8_sig" if best.encoding == "utf_8" else best.encoding


def _not_text(path: Path) -> InputError:
    return InputError(f"{path}: not a text file. Save it as plain text in UTF-8.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` on success, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def shipped(folder: Literal["graphs", "prompts", "manifests"]) -> Path:
    """The folder inside the wheel or, in an editable install, inside the checkout."""
    packed = _PACKAGE / "_data" / folder
    return packed if packed.is_dir() else _PACKAGE.parent.parent / folder


@cache
def source_digest() -> str:
    """The same for two installs only if they would ask, read and score alike."""
    source = b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def open_standard_streams() -> None:
    """Point closed ones at the null device, so that no socket or store is given their number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115

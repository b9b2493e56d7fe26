"""Finds a `local` model's files and starts its server, with no heavy import."""

import asyncio
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import MEGABYTE
from causalsweep.core.text import printable

_EXTRA_MODULES = ("xllamacpp", "huggingface_hub", "gguf")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\S+))?", re.ASCII)

_DEFAULT_QUANTISATIONS = ("Q4_K_M", "Q8_0")
_NEEDED_SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
_OPTIONAL_SETTINGS = ("chat_template.jinja", "chat_template.json")
_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")

_HEAD_BYTES = 16 * MEGABYTE  # holds a GGUF's settings, vocabulary and chat template
_SAMPLES, _SAMPLE_BYTES = 1024, 16 * 1024

DEFAULT_SLOTS = 1
"""Requests served at once. Each slot has a context of its own, in memory."""
MOST_SLOTS = 16


# The child gets only these variables, so that no provider's key reaches it.
_SYSTEM_NAMES = frozenset(
    {"PATH", "HOME", "LANG", "TMPDIR", "TEMP", "TMP", "SYSTEMROOT", "USERPROFILE", "APPDATA"}
)
_SYSTEM_PREFIXES = ("PYTHON", "LC_", "XDG_", "LD_", "DYLD_", "OMP_", "GOMP_", "GGML_", "CUDA_")
_SYSTEM_SUFFIXES = ("_VISIBLE_DEVICES",)
_DOWNLOAD_PREFIXES = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "SSL_CERT_")
_DOWNLOAD_SUFFIXES = ("_PROXY", "_CA_BUNDLE")


@dataclass(frozen=True)
class HubModel:
    repo: str
    choice: str | None
    """A quantisation or a file name."""


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Give a readable model.") from None


def check_model(model_id: str, folder: Path) -> None:
    """Raise `InputError` if the `local` extra or a named file is missing."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise InputError(
            'the local provider needs its extra. In the project\'s folder: pip install ".[local]"'
        )
    if isinstance(place := locate(model_id, folder), Path):
        model_files(place)


def model_identity(model_id: str, folder: Path) -> str:
    """What stands for the model in cache keys: a hub id, or a fingerprint of the files."""
    place = locate(model_id, folder)
    return f"content:{fingerprint(model_files(place))}" if isinstance(place, Path) else model_id


def locate(model_id: str, folder: Path) -> Path | HubModel:
    """The file or folder of that name, relative to `folder`, or else the hub repository."""
    try:
        path = (folder / Path(model_id).expanduser()).absolute()
        if path.exists():
            return path
        nearby = [entry.name for entry in path.parent.glob("*.gguf")]
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{model_id}: not a usable path ({error}). Check the id.") from None
    found = _HUB_ID.fullmatch(model_id)
    if found and not found[1].lower().endswith(".gguf"):
        return HubModel(found[1], found[2])
    raise InputError(
        f"{path}: no such model file or folder. "
        + (f"{did_you_mean(path.name, nearby)} " if nearby else "")
        + "Give a path, or a Hugging Face repository as owner/repo, owner/repo:Q4_K_M "
        "or owner/repo:file.gguf."
    )


@_reading()
def model_files(path: Path) -> list[Path]:
    """The parts of one GGUF in order, or the settings and weights of a safetensors model."""
    if path.is_dir():
        names = [entry.name for entry in path.iterdir() if entry.is_file()]
        files = [path / name for name in choose_files(names, None, place=str(path))]
        if is_safetensors(files):
            return files
    else:
        files = [path.with_name(name) for name in _parts(path.name)]
    for file in files:
        if not file.is_file():
            raise InputError(f"{file}: no such model file. Put every part of the model in place.")
        with file.open("rb") as opened:
            if opened.read(4) != b"GGUF":
                raise InputError(
                    f"{file}: not a GGUF file. Download it again (a Git LFS pointer with "
                    "`git lfs pull`) or, for safetensors, name their folder."
                )
    return files


def is_safetensors(files: Sequence[Path]) -> bool:
    return files[-1].suffix == ".safetensors"


def choose_files(names: Collection[str], choice: str | None, *, place: str) -> list[str]:
    """The model's files among those of a folder or repository. A GGUF is preferred."""
    visible = [name for name in names if not name.startswith(".")]
    ggufs = {
        _parts(name)[0]
        for name in visible
        if name.lower().endswith(".gguf") and "mmproj" not in name.lower()
    }
    if ggufs:
        return _parts(_choose_gguf(sorted(ggufs), choice, place))
    weights = sorted(name for name in visible if re.fullmatch(r"model[^/]*\.safetensors", name))
    if not weights:
        raise InputError(f"{place}: holds no GGUF or safetensors model. Name one that does.")
    if choice and choice.upper() != "Q8_0":
        raise InputError(
            f"{place}: holds no GGUF, so {choice!r} can't be chosen. "
            f"Drop ':{choice}', or name a repository of GGUF files."
        )
    if missing := [name for name in _NEEDED_SETTINGS if name not in names]:
        raise InputError(
            f"{place}: lacks {', '.join(missing)}. Give the whole model, or a GGUF of it."
        )
    return [*_NEEDED_SETTINGS, *(name for name in _OPTIONAL_SETTINGS if name in names), *weights]


@_reading()
def fingerprint(files: Sequence[Path]) -> str:
    """A hash of each file's size, its head and evenly spread samples of the rest."""
    digest = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        digest.update(size.to_bytes(8))
        with path.open("rb") as file:
            digest.update(file.read(_HEAD_BYTES))
            stride = max(_SAMPLE_BYTES, size // _SAMPLES)
            for end in range(size, _HEAD_BYTES, -stride):
                file.seek(end - _SAMPLE_BYTES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def _choose_gguf(names: Sequence[str], choice: str | None, place: str) -> str:
    if choice is None and len(names) == 1:
        return names[0]
    for wanted in [choice] if choice else _DEFAULT_QUANTISATIONS:
        if wanted in names:
            return wanted
        whole_word = re.compile(rf"(?<![^-._/]){re.escape(wanted)}(?![^-./])", re.IGNORECASE)
        matches = [name for name in names if whole_word.search(name)]
        if len(matches) == 1:
            return matches[0]
    if choice:
        raise InputError(f"{place}: no single GGUF is {choice!r}. {did_you_mean(choice, names)}")
    raise InputError(f"{place}: holds several GGUF files. Name one of: {', '.join(names)}.")


def _parts(name: str) -> list[str]:
    """All the names of a GGUF that was split into numbered parts."""
    if not (found := _PART.search(name)) or not int(found[1]):
        return [name]
    stem, total = name[: found.start()], found[1]
    return [f"{stem}-{part:05}-of-{total}.gguf" for part in range(1, int(total) + 1)]


@asynccontextmanager
async def serve(
    model_id: str,
    folder: Path,
    *,
    log_path: Path,
    notify: Callable[[str], None],
    slots: int = DEFAULT_SLOTS,
) -> AsyncIterator[str]:
    """Download, convert and load the model as needed, and yield the server's base URL."""
    downloads = isinstance(locate(model_id, folder), HubModel)
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("ab") as log:
        log_start = log.tell()
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "causalsweep.local.child"),
            *(model_id, str(folder), str(slots)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=_environment(downloads=downloads),
            # Ctrl-C must not reach the child: calls in flight are still to be answered.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    try:
        assert child.stdout
        kind, text = "", ""
        while kind not in ("ready", "failed") and (line := await child.stdout.readline()):
            if line.startswith(b'["'):  # anything else was printed as Python started
                kind, text = json.loads(line)
                if kind == "progress":
                    notify(printable(text))
        if kind != "ready":
            if kind != "failed":
                text = (
                    f"{model_id}: the local server stopped while starting (status "
                    f"{await child.wait()}). Check that the model is undamaged and fits in memory."
                )
            with suppress(OSError), log_path.open("rb") as logged:  # only it has llama.cpp's reason
                logged.seek(log_start)
                if reason := re.search(rb"error loading model: +(\S.*)", logged.read()):
                    text += f" It says: {reason[1].strip().decode(errors='replace')[:300]}."
            raise InputError(printable(f"{text} Details: {log_path}"))
        yield f"{text}/v1"
    finally:
        # The server holds nothing worth saving, and while loading it would ignore a request.
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate(b"")


def _environment(*, downloads: bool) -> dict[str, str]:
    prefixes = _SYSTEM_PREFIXES + (_DOWNLOAD_PREFIXES if downloads else ())
    suffixes = _SYSTEM_SUFFIXES + (_DOWNLOAD_SUFFIXES if downloads else ())
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _SYSTEM_NAMES or name.startswith(prefixes) or name.upper().endswith(suffixes)
    }
    return {
        "GOMP_SPINCOUNT": "300",  # by default, waiting threads burn the CPU that others need
        **inherited,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }

"""Keeps an index of the files that we wrote, so that only our stale ones are removed."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from causalsweep.core.files import replacing


def write_files(
    folder: Path,
    index: str,
    files: Iterable[tuple[str, bytes]],
    formats: Collection[str] = (),
    *,
    add: bool = False,
) -> list[Path]:
    """Unless they `add` to those in the index, they replace them."""
    written: dict[str, Path] = {}
    try:
        for name, content in files:
            if name not in written:
                with replacing(written.setdefault(name, folder / name)) as scratch:
                    scratch.write_bytes(content)
    finally:
        remove_stale(folder, index, written, formats, add=add)
    return list(written.values())


def remove_stale(
    folder: Path, index: str, kept: Collection[str], formats: Collection[str], *, add: bool = False
) -> None:
    """With `formats`, the index lists names without their extensions, and perhaps with a hash."""
    path = folder / index
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    earlier = set(re.sub(r"(?m) [0-9a-f]{64}$", "", text).splitlines())
    ours = {f"{name}.{end}" for name in earlier for end in formats} if formats else earlier
    for name in () if add else ours.difference(kept):
        if not Path(name).anchor and ".." not in Path(name).parts:
            (folder / name).unlink(missing_ok=True)
    names = {name.rpartition(".")[0] if formats else name for name in kept}
    if names or earlier:
        with replacing(path) as scratch:
            scratch.write_text("\n".join(sorted(names | earlier if add else names)), "utf-8")

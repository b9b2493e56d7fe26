"""Turns a model's id into a GGUF on disk, downloading and converting at most once."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from causalsweep.core.files import replacing
from causalsweep.local.models import HubModel, locate
from causalsweep.local.weights import fingerprint, is_safetensors, model_files

Notify = Callable[[str], None]


def prepare(model_id: str, folder: Path, notify: Notify) -> Path:
    place = locate(model_id, folder)
    if isinstance(place, Path):
        return _as_gguf(model_files(place), place.resolve().name, notify)
    return _from_hub(model_id, place, notify)


def _store() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "causalsweep", "models").absolute()


def hub_weights(model_id: str, model: HubModel) -> str | None:
    """What tells apart the weights that the id will be served with. New ones are then fetched."""
    from causalsweep.local.hub import weights_on_hub

    note = _note(model_id, "weights")
    known = note.read_text("utf-8") if note.is_file() else None
    if (latest := weights_on_hub(model)) and latest != known:
        _note(model_id, "path").unlink(missing_ok=True)
        with replacing(note) as scratch:
            scratch.write_text(latest, "utf-8")
    return latest or known


def _note(model_id: str, kind: str) -> Path:
    return _store() / f"{hashlib.sha256(model_id.encode()).hexdigest()[:16]}.{kind}"


def _from_hub(model_id: str, model: HubModel, notify: Notify) -> Path:
    note = _note(model_id, "path")  # so that later starts need no network
    if note.is_file() and (known := Path(os.fsdecode(note.read_bytes()))).is_file():
        return known

    from causalsweep.local.hub import fetch

    path = _as_gguf(fetch(model, notify), model.repo, notify)
    with replacing(note) as scratch:
        scratch.write_bytes(os.fsencode(path))
    return path


def _as_gguf(files: Sequence[Path], name: str, notify: Notify) -> Path:
    if not is_safetensors(files):
        return files[0]
    stem = re.sub(r"[^\w.-]", "_", name.rpartition("/")[2], flags=re.ASCII)[:100]
    target = _store() / f"{stem}-{fingerprint(files)[:12]}-Q8_0.gguf"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            from causalsweep.local.convert import convert

            notify(f"Converting {name} to GGUF (first use only)")
            for left_by_a_kill in target.parent.glob(f".{target.name}.*"):
                left_by_a_kill.unlink()
            with replacing(target) as scratch:
                convert(files, scratch, place=name)
    return target

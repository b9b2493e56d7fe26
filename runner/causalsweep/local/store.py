"""Turns a model's id into a GGUF on disk, downloading and converting at most once."""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from huggingface_hub import HfApi, errors, hf_hub_download, scan_cache_dir

from causalsweep.core.errors import InputError
from causalsweep.core.files import replacing
from causalsweep.local.convert import convert, read_config
from causalsweep.local.models import (
    HubModel,
    choose_files,
    fingerprint,
    is_safetensors,
    locate,
    model_files,
)

Notify = Callable[[str], None]

_TIMEOUT_S = 20
_ASKING_TIMEOUT_S = 5


def prepare(model_id: str, folder: Path, notify: Notify) -> Path:
    place = locate(model_id, folder)
    if isinstance(place, Path):
        return _as_gguf(model_files(place), place.resolve().name, notify)
    note = _note(model_id, "path")  # so that later starts need no network
    if note.is_file() and (known := Path(os.fsdecode(note.read_bytes()))).is_file():
        return known
    path = _as_gguf(_fetch(place, notify), place.repo, notify)
    with replacing(note) as scratch:
        scratch.write_bytes(os.fsencode(path))
    return path


def _store() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "causalsweep", "models").absolute()


def hub_weights(model_id: str, model: HubModel) -> str | None:
    """What tells apart the weights that the id will be served with. New ones are then fetched."""
    note = _note(model_id, "weights")
    known = note.read_text("utf-8") if note.is_file() else None
    try:
        latest = " ".join(_on_hub(model, _ASKING_TIMEOUT_S)[1].values())
    except Exception:  # the hub does not tell now
        return known
    if latest != known:
        _note(model_id, "path").unlink(missing_ok=True)
        with replacing(note) as scratch:
            scratch.write_text(latest, "utf-8")
    return latest


def _note(model_id: str, kind: str) -> Path:
    return _store() / f"{hashlib.sha256(model_id.encode()).hexdigest()[:16]}.{kind}"


def _as_gguf(files: Sequence[Path], name: str, notify: Notify) -> Path:
    if not is_safetensors(files):
        return files[0]
    stem = re.sub(r"[^\w.-]", "_", name.rpartition("/")[2], flags=re.ASCII)[:100]
    target = _store() / f"{stem}-{fingerprint(files)[:12]}-Q8_0.gguf"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            notify(f"Converting {name} to GGUF (first use only)")
            for left_by_a_kill in target.parent.glob(f".{target.name}.*"):
                left_by_a_kill.unlink()
            with replacing(target) as scratch:
                convert(files, scratch, place=name)
    return target


def _on_hub(model: HubModel, timeout_s: float) -> tuple[str | None, dict[str, str]]:
    """The repository's revision, and the hash of each of the model's files by its name."""
    info = HfApi().model_info(model.repo, files_metadata=True, timeout=timeout_s)
    blobs = {file.rfilename: str(file.blob_id or info.sha) for file in info.siblings or ()}
    names = choose_files(blobs, model.choice, place=model.repo)
    return info.sha, {name: blobs[name] for name in names}


def _fetch(model: HubModel, notify: Notify) -> list[Path]:
    """The model's files: from the hub or, if that fails, from an earlier download."""
    files = []
    try:
        revision, names = _on_hub(model, _TIMEOUT_S)
        notify(f"Downloading {model.repo} (first use only)")
        for name in names:
            files.append(Path(hf_hub_download(model.repo, name, revision=revision)))
            if name == "tokenizer.json":  # refuse what can't be converted before fetching gigabytes
                read_config(files[-1].parent, place=model.repo)
    except InputError:
        raise
    except Exception as error:  # the client's HTTP library, and so its errors, vary by version
        if not (files := _downloaded_earlier(model)):
            raise InputError(f"{model.repo}: {_explain(error)}") from error
    return files


def _downloaded_earlier(model: HubModel) -> list[Path]:
    try:
        repos = scan_cache_dir().repos
    except errors.CacheNotFound:
        return []
    revisions = [each for repo in repos if repo.repo_id == model.repo for each in repo.revisions]
    for revision in sorted(revisions, key=lambda each: -each.last_modified):
        root = revision.snapshot_path
        present = {file.file_path.relative_to(root).as_posix() for file in revision.files}
        with suppress(InputError):
            if present.issuperset(names := choose_files(present, model.choice, place="")):
                return [root / name for name in names]
    return []


def _explain(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "the model is gated. Accept its terms on Hugging Face and set HF_TOKEN."
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return (
            "no such folder, and Hugging Face offers no such repository. "
            "Check the id, or set HF_TOKEN if the model is private."
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return (
        f"can't be downloaded ({reason}). Check the network and the free disk space, "
        "or give the path of a GGUF file as the id."
    )

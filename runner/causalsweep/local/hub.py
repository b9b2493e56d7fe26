"""Downloads a model from the Hugging Face hub into the hub client's own cache."""

from collections.abc import Callable, Collection
from pathlib import Path

from huggingface_hub import HfApi, errors, hf_hub_download, scan_cache_dir

from causalsweep.core.errors import InputError
from causalsweep.local.convert import read_config
from causalsweep.local.models import HubModel
from causalsweep.local.weights import choose_files

_TIMEOUT_S = 20
_ASKING_TIMEOUT_S = 5


def fetch(model: HubModel, notify: Callable[[str], None]) -> list[Path]:
    """The model's files: from the hub or, if that fails, from an earlier download."""
    try:
        return _download(model, notify)
    except InputError:
        raise
    except Exception as error:  # the client's HTTP library, and so its errors, vary by version
        if files := _downloaded_earlier(model):
            return files
        raise InputError(f"{model.repo}: {_explain(error)}") from error


def weights_on_hub(model: HubModel) -> str | None:
    """The hashes of the model's files, or None if the hub does not tell them now."""
    try:
        info = HfApi().model_info(model.repo, files_metadata=True, timeout=_ASKING_TIMEOUT_S)
        blobs = {file.rfilename: file.blob_id or info.sha for file in info.siblings or ()}
        return " ".join(str(blobs[name]) for name in choose_files(blobs, model.choice, place=""))
    except Exception:  # the client's HTTP library, and so its errors, vary by version
        return None


def _download(model: HubModel, notify: Callable[[str], None]) -> list[Path]:
    info = HfApi().model_info(model.repo, timeout=_TIMEOUT_S)
    listed = [sibling.rfilename for sibling in info.siblings or ()]
    names = choose_files(listed, model.choice, place=model.repo)
    notify(f"Downloading {model.repo} (first use only)")
    files = []
    for name in names:
        files.append(Path(hf_hub_download(model.repo, name, revision=info.sha)))
        if name == "tokenizer.json":  # refuse what can't be converted before fetching gigabytes
            read_config(files[-1].parent, place=model.repo)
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
        if names := _whole_model(present, model):
            return [root / name for name in names]
    return []


def _whole_model(present: Collection[str], model: HubModel) -> list[str]:
    try:
        names = choose_files(present, model.choice, place=model.repo)
    except InputError:
        return []
    return names if all(name in present for name in names) else []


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

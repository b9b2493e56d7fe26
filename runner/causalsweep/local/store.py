"""Turns a model's id into a GGUF on disk, downloading and converting at most once.

The safetensors of SmolLM2 and SmolLM3 are converted to Q8_0, without torch.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from filelock import FileLock
from huggingface_hub import HfApi, errors, hf_hub_download, scan_cache_dir
from numpy.typing import NDArray

from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, read_text, replacing
from causalsweep.local import models

Notify = Callable[[str], None]

_TIMEOUT_S = 20
_ASKING_TIMEOUT_S = 5

Json = dict[str, Any]

_MAX_SETTINGS_BYTES = 64 * MEGABYTE
_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_Q8_0_BLOCK = 32
_TENSORS_PER_LAYER = 9
_FAMILIES = {
    "llama": (["Digits", "ByteLevel"], "smollm"),
    "smollm3": (["Split", "ByteLevel"], "smaug-bpe"),
}
"""By architecture: the steps of the one pre-tokenizer that is converted, and llama.cpp's name."""
_TURN = '{%- set content = message.content if message.content is string else "" -%}'
_TURN_WITH_CALLS = (
    '{%- set turn = namespace(text=message.content if message.content is string else "") -%}'
    "{%- for call in message.tool_calls or [] -%}"
    """{%- set turn.text = turn.text ~ '<tool_call>\\n{"name": "' ~ call.function.name """
    """~ '", "arguments": ' ~ (call.function.arguments | tojson) ~ '}\\n</tool_call>' -%}"""
    "{%- endfor -%}{%- set content = turn.text -%}"
)
"""SmolLM3's template asks for tool calls but writes none, and llama.cpp learns them from it."""
_USE_GGUF = "Use a GGUF of this model: look for a repository whose name ends in -GGUF."


def prepare(model_id: str, folder: Path, notify: Notify) -> Path:
    place = models.locate(model_id, folder)
    if isinstance(place, Path):
        return _as_gguf(models.model_files(place), place.resolve().name, notify)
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


def hub_weights(model_id: str, model: models.HubModel) -> str | None:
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
    if not models.is_safetensors(files):
        return files[0]
    stem = re.sub(r"[^\w.-]", "_", name.rpartition("/")[2], flags=re.ASCII)[:100]
    target = _store() / f"{stem}-{models.fingerprint(files)[:12]}-Q8_0.gguf"
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            notify(f"Converting {name} to GGUF (first use only)")
            for left_by_a_kill in target.parent.glob(f".{target.name}.*"):
                left_by_a_kill.unlink()
            with replacing(target) as scratch:
                convert(files, scratch, place=name)
    return target


def _on_hub(model: models.HubModel, timeout_s: float) -> tuple[str | None, dict[str, str]]:
    """The repository's revision, and the hash of each of the model's files by its name."""
    info = HfApi().model_info(model.repo, files_metadata=True, timeout=timeout_s)
    blobs = {file.rfilename: str(file.blob_id or info.sha) for file in info.siblings or ()}
    names = models.choose_files(blobs, model.choice, place=model.repo)
    return info.sha, {name: blobs[name] for name in names}


def _fetch(model: models.HubModel, notify: Notify) -> list[Path]:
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


def _downloaded_earlier(model: models.HubModel) -> list[Path]:
    revisions = []
    with suppress(errors.CacheNotFound):
        repos = [repo for repo in scan_cache_dir().repos if repo.repo_id == model.repo]
        revisions = [each for repo in repos for each in repo.revisions]
    for revision in sorted(revisions, key=lambda each: -each.last_modified):
        root = revision.snapshot_path
        present = {file.file_path.relative_to(root).as_posix() for file in revision.files}
        with suppress(InputError):
            if present.issuperset(names := models.choose_files(present, model.choice, place="")):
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


def read_config(folder: Path, *, place: str) -> Json:
    """The model's settings, if it is of a family that this conversion is right for."""
    config = _read_json(folder / "config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    splitting = _read_json(folder / "tokenizer.json").get("pre_tokenizer") or {}
    if (kind := config.get("model_type")) not in [*_FAMILIES]:
        obstacle = f"the {kind!r} architecture"
    elif rope.get("rope_type", rope.get("type", "default")) != "default":
        obstacle = "scaled rotary positions"
    elif config.get("quantization_config"):
        obstacle = "quantised weights"
    elif [step.get("type") for step in splitting.get("pretokenizers", ())] != _FAMILIES[kind][0]:
        obstacle = "this tokenizer"
    else:
        heads = config.get("num_key_value_heads") or config.get("num_attention_heads")
        return {"rope_theta": rope.get("rope_theta", 10_000), **config, "kv_heads": heads}
    raise InputError(f"{place}: safetensors with {obstacle} can't be converted. {_USE_GGUF}")


def convert(files: Sequence[Path], target: Path, *, place: str) -> None:
    folder = files[0].parent
    try:
        config = read_config(folder, place=place)
        writer = gguf.GGUFWriter(target, config["model_type"])
        _add_settings(writer, config)
        _add_vocabulary(writer, files, config)
        _add_tensors(writer, files, config)
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"{place}: the files in {folder} are damaged or incomplete "
            f"({type(error).__name__}: {error}). Download them again, or use a GGUF."
        ) from error
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_json(path: Path) -> Json:
    with suppress(json.JSONDecodeError, RecursionError):
        if isinstance(found := json.loads(read_text(path, max_bytes=_MAX_SETTINGS_BYTES)), dict):
            return found
    raise InputError(f"{path}: not valid JSON for a model's settings. Download it again.")


def _add_settings(writer: Any, config: Json) -> None:
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["kv_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer: Any, files: Sequence[Path], config: Json) -> None:
    size = config["vocab_size"]
    tokenizer = _read_json(files[0].parent / "tokenizer.json")
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_FAMILIES[config["model_type"]][1])
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    # The library reads the files itself, and only as plain UTF-8, so it gets clean copies.
    with TemporaryDirectory() as clean:
        for path in files:
            if path.suffix != ".safetensors":
                text = read_text(path, max_bytes=_MAX_SETTINGS_BYTES)
                Path(clean, path.name).write_text(text, encoding="utf-8")
        special = gguf.SpecialVocab(clean, load_merges=True, n_vocab=size)
    if isinstance(special.chat_template, str):
        special.chat_template = special.chat_template.replace(_TURN, _TURN_WITH_CALLS)
    special.add_to_gguf(writer, quiet=True)


def _add_tensors(writer: Any, files: Sequence[Path], config: Json) -> None:
    layers = config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["kv_heads"]}
    added = 0
    for source_name, values in _read_tensors(files):
        if not (name := names.get_name(source_name, try_suffixes=(".weight", ".bias"))):
            raise ValueError(f"unknown tensor {source_name}")
        if head_count := heads.get(source_name.split(".")[-2]):
            # Transformers rotates each head's two halves together, llama.cpp neighbouring rows.
            by_half = values.reshape(head_count, 2, len(values) // head_count // 2, -1)
            values = by_half.swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and values.shape[1] % _Q8_0_BLOCK == 0:
            writer.add_tensor(name, gguf.quantize(values, _Q8_0), raw_dtype=_Q8_0)
        else:
            writer.add_tensor(name, values)
        added += 1
    if added < layers * _TENSORS_PER_LAYER + 2:  # plus the embeddings and the final norm
        raise ValueError(f"only {added} tensors for {layers} layers")


def _read_tensors(files: Sequence[Path]) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for path in (path for path in files if path.suffix == ".safetensors"):
        for name, tensor in gguf.utility.SafetensorsLocal(path).tensors.items():
            if name.endswith(".inv_freq"):  # derived from the settings
                continue
            raw = np.asarray(tensor.mmap_bytes())
            if tensor.dtype == "BF16":  # numpy lacks it; it is the upper half of a float32
                values = (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
            else:
                values = raw.view({"F16": "<f2", "F32": "<f4"}[tensor.dtype]).astype(np.float32)
            yield name, values.reshape(tensor.shape)

"""Reads replies that were made elsewhere: plain rows, Inspect logs and providers' batch output."""

import json
import re
import zipfile
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import zstandard

from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, open_text, read_text
from causalsweep.providers.batches import batch_wire_for
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.payloads import WRONG_SHAPE, tokens
from causalsweep.providers.types import Completion, Fault, Finish, Json, Usage
from causalsweep.task_api.records import read_records

_FIELDS = ("id", "model", "reply")
_MOST_LOG_BYTES = 1024 * MEGABYTE
_ZSTANDARD = 93
_FINISHES: dict[str, Finish] = {
    "max_tokens": "truncated",
    "model_length": "truncated",
    "content_filter": "refused",
}


class Given(NamedTuple):
    place: str
    id: str
    model: str
    completion: Completion
    repeat: int = 0


def read_replies(path: Path) -> Iterator[Given | str]:
    """Each reply, or what is wrong with its row. Requests that ended in an error are left out."""
    if path.suffix.lower() == ".eval" or _is_json_log(path):
        yield from _inspect_log(path)
        return
    for place, row in read_records(path, _FIELDS):
        if "custom_id" in row and row.keys() & {"response", "result", "error"}:
            yield from _batch_line(place, row)
        elif missing := [field for field in _FIELDS if field not in row]:
            raise InputError(
                f"{path}, {place}: there is no field `{missing[0]}`. Give each row the `id` that "
                "`causalsweep cases` wrote, your name for the `model`, and the `reply`."
            )
        elif wrong := [field for field in _FIELDS if not isinstance(row[field], str)]:
            yield f"{place}: give `{wrong[0]}` as text, or remove the row."
        else:
            completion = Completion(_valid(row["reply"]), "ok", Usage())
            yield Given(place, str(row["id"]), str(row["model"]), completion)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()


def _batch_line(place: str, row: Json) -> Iterator[Given | str]:
    endpoint = resolve_endpoint("anthropic" if "result" in row else "openai", None)
    try:
        name, result = batch_wire_for(endpoint).result(endpoint, orjson.dumps(row))
    except (Fault, orjson.JSONEncodeError):
        yield f"{place}: not a line of a batch's output. Download the file again."
    else:
        if isinstance(result, Completion) and not result.came_as_error:
            yield Given(place, name, result.served_model or "", result)


def _is_json_log(path: Path) -> bool:
    if ".json" not in map(str.lower, path.suffixes):
        return False
    with open_text(path) as file:
        return bool(re.match(r'\s*\{\s*"version":\s*\d+,\s*"status"', file.read(200)))


def _inspect_log(path: Path) -> Iterator[Given]:
    try:
        if path.suffix.lower() == ".eval":
            with zipfile.ZipFile(path) as log:
                names = dict.fromkeys(log.namelist())  # a log that was cut off has no header
                header = "header.json" if "header.json" in names else "_journal/start.json"
                samples = (_member(log, name) for name in names if name.startswith("samples/"))
                yield from _samples(_member(log, header), samples)
        else:
            whole = json.loads(read_text(path, max_bytes=_MOST_LOG_BYTES))
            yield from _samples(whole, whole.get("samples") or ())
    except (*WRONG_SHAPE, OSError, zipfile.BadZipFile, zstandard.ZstdError) as error:
        raise InputError(
            f"{path}: can't be read as an Inspect log ({error}). Check the path, or copy it again."
        ) from None


def _member(log: zipfile.ZipFile, name: str) -> Any:
    entry = copy(log.getinfo(name))
    if is_zstandard := entry.compress_type == _ZSTANDARD:  # zipfile reads it from Python 3.14 on
        entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del entry.CRC
    with log.open(entry) as raw:
        unpacked = zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
        size = min(log.getinfo(name).file_size, _MOST_LOG_BYTES)
        return json.loads((unpacked if is_zstandard else raw).read(size))


def _samples(header: Json, samples: Any) -> Iterator[Given]:
    for sample in samples:
        if sample.get("error") or not (output := sample["output"]).get("choices"):
            continue
        choice, used = output["choices"][0], output.get("usage") or {}
        if not isinstance(text := choice["message"]["content"], str):
            text = "\n".join(part["text"] for part in text if part["type"] == "text")
        inputs = (used.get(f"input_tokens{kind}") for kind in ("", "_cache_read", "_cache_write"))
        outputs = map(tokens, map(used.get, ("output_tokens", "reasoning_tokens")))
        usage = Usage(sum(filter(None, map(tokens, inputs))) or None, *outputs)
        finish = _FINISHES.get(choice.get("stop_reason"), "ok")
        completion = Completion(_valid(text), finish, usage, str(output["model"]))
        name, epoch = str(sample["id"]), int(sample["epoch"])
        yield Given(f"sample {name}", name, str(header["eval"]["model"]), completion, epoch - 1)

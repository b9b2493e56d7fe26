"""Writes a manifest's prompts for other tools, and makes an ordinary run of their replies.

The replies go into a cache of the run's own, from which it is run offline. So no other run can
ever take them for a provider's.
"""

import hashlib
import json
import re
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
import zstandard

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.files import MEGABYTE, open_text, read_text, replacing
from causalsweep.core.text import count
from causalsweep.manifest.load import ManifestFile, ManifestSource, load_manifest
from causalsweep.providers.batches import batch_wire_for
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.payloads import WRONG_SHAPE, tokens
from causalsweep.providers.types import Completion, Fault, Finish, Json, Question, Usage
from causalsweep.store.cache_files import add_replies
from causalsweep.store.database import store_errors
from causalsweep.store.replies import CacheRow, Effort, pack
from causalsweep.store.run_store import RunStore
from causalsweep.strategies.registry import Arm
from causalsweep.sweep.execution.progress import Observer
from causalsweep.sweep.grid import Block, Grid
from causalsweep.sweep.prepare import Sweep, files_named, prepare
from causalsweep.sweep.problems import Asked, NeedsReplies, described, listed
from causalsweep.sweep.running import Options, Ready
from causalsweep.sweep.trial import OUTSIDE_URL, case_of
from causalsweep.task_api.catalog import built_in_settings, task_tables
from causalsweep.task_api.layout import BASELINE, Row
from causalsweep.task_api.records import read_records
from causalsweep.task_api.user_code import blaming_code

OUTSIDE = "outside"
"""The provider of replies that were made elsewhere. Its address is never called."""
_KEYS = ("task", "id", "input", "target", "metadata")

Replies = Mapping[str, Mapping[tuple[str, int], Completion]]
"""By id, and then by model and repeat."""
Given = tuple[str, str, str, int, Completion]
"""A reply, after its place in the file, its id, its model and its repeat."""

_REPLACED = ("strategies", "stop", "reask")
_FIELDS = ("id", "model", "reply")
_MOST_LOG_BYTES = 1024 * MEGABYTE
_ZSTANDARD = 93
_FINISHES: dict[str, Finish] = {
    "max_tokens": "truncated",
    "model_length": "truncated",
    "content_filter": "refused",
}


async def load_without_models(
    source: ManifestSource, observer: Observer, split: str | None = None
) -> Sweep:
    """The manifest's tasks, with this `split`. Its models play no part, and it need have none."""
    file = load_manifest(source, built_in_settings(), Problems(), _outside_models(["one", "two"]))
    content = file.manifest.model_dump(mode="json")
    for table in task_tables(content).values() if split else ():
        table["split"] = split
    if files := files_named(file.manifest):
        observer.tell(f"Running the Python that {file.name} names: {', '.join(files)}.")
    return await _prepared(file, content if split else None)


async def _prepared(file: ManifestFile, content: Row | None) -> Sweep:
    """The file's sweep, or that of other content in its place."""
    problems = Problems()
    if content:
        other = load_manifest(content, built_in_settings(), problems)
        file = replace(file, manifest=other.manifest)
    sweep = await prepare(file, problems)
    problems.raise_if_any()
    return sweep


def _outside_models(names: Iterable[str]) -> Mapping[str, Any]:
    return {
        "providers": {OUTSIDE: {"base_url": OUTSIDE_URL}},
        "models": [{"provider": OUTSIDE, "id": name} for name in names],
        "budget_usd": None,
        "repeats": 1,
    }


async def _prompts_of(block: Block, arm: Arm, index: int) -> dict[str, Asked]:
    """By id, which holds a hash of the text, so that no reply is scored against another prompt."""
    prompts = {}
    for asked in await listed(block.task, arm, case_of(block, index)):
        digest = hashlib.sha256(ascii((block.series.labels, tuple(asked))).encode()).hexdigest()
        prompts[f"{block.task.name}-{index}-{digest[:12]}"] = asked
    return prompts


async def write_cases(grid: Grid, out: Path, task: str | None, strategy: str | None) -> int:
    """Gives the number of lines. Every series' first case leads, so loaders meet all keys early."""
    lines, chosen = 0, _chosen(grid, task, strategy)
    _check_may_write(out)
    with store_errors(out), replacing(out) as scratch, scratch.open("wb") as file:
        for index in range(max(len(block.series) for block, _ in chosen)):
            for block, arm in (pair for pair in chosen if index < len(pair[0].series)):
                case, labels = case_of(block, index), block.series.labels
                for name, asked in (await _prompts_of(block, arm, index)).items():
                    with blaming_code(block.task):
                        target, facts = described(case, labels, index, arm, asked)
                    values = block.task.name, name, asked.text, target, facts
                    line = dict(zip(_KEYS, values, strict=True))
                    file.write(orjson.dumps(line, str, orjson.OPT_APPEND_NEWLINE))
                    lines += 1
    return lines


def _check_may_write(out: Path) -> None:
    """A slip of the hand must not cost the dataset, the manifest or a file of replies."""
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        raise InputError(f"{out}: cases are written as JSON Lines. End the name with .jsonl.")
    if not out.is_file():
        return
    with store_errors(out), out.open("rb") as file:
        first = file.readline()
    with suppress(orjson.JSONDecodeError, TypeError):
        if not first or tuple(orjson.loads(first)) == _KEYS:
            return
    raise InputError(f"{out} exists, and is not a file of cases. Give --out another name.")


def _chosen(grid: Grid, task: str | None, strategy: str | None) -> list[tuple[Block, Arm]]:
    if not (blocks := [block for block in grid.blocks if task in (None, block.task.name)]):
        hint = did_you_mean(task or "", (task.name for task in grid.tasks))
        raise InputError(f"the manifest has no task {task!r}. {hint}")
    if not strategy:
        return [(block, block.arms[0]) for block in blocks]
    if chosen := [(block, arm) for block in blocks for arm in block.arms if arm.label == strategy]:
        return chosen
    labels = (arm.label for block in blocks for arm in block.arms)
    raise InputError(f"no task has the strategy {strategy!r}. {did_you_mean(strategy, labels)}")


async def ready_to_score(
    source: ManifestSource, path: Path, results: Path, name: str | None, observer: Observer
) -> Ready:
    replies, whole = _read(path), await load_without_models(source, observer)
    prompts, strategies = await _matched(whole.grid, replies)
    if unknown := [given for given in replies if given not in prompts]:
        raise InputError(
            f"{path}: {whole.file.name} has no prompt for {count(len(unknown), 'id')}, such as "
            f"{unknown[0][:80]!r}. Use the ids that `causalsweep cases` writes for this manifest, "
            "with its settings and prompts as they were then."
        )
    sweep = await _narrowed(whole, replies, strategies, name)
    folder = results / sweep.file.manifest.name
    with RunStore(folder) as store:
        if store.fact("models") and store.facts()["models"][0]["provider"] != OUTSIDE:
            raise InputError(f"{folder} holds a run that made its own calls. Give --name another.")
    wanted = len(prompts) * len(sweep.grid.targets) * sweep.grid.repeats
    if missing := wanted - sum(map(len, replies.values())):
        observer.tell(f"Warning: {path} lacks a reply {missing:,} times. Those trials are failed.")
    add_replies(folder / "replies", _rows(sweep.grid, prompts, replies, observer))
    return Ready(sweep, Options(results, folder / "replies", offline=True, replace=True), None)


def _read(path: Path) -> Replies:
    """Requests that ended in an error are left out."""
    replies: dict[str, dict[tuple[str, int], Completion]] = {}
    problems = Problems(path)
    rows = _inspect_log(path) if _is_log(path) else _table(path, problems)
    for place, given, model, repeat, reply in rows:
        if model.strip().lower() in ("", BASELINE):
            problems.add(f"{path}, {place}: {model!r} can't name a model. Choose another.")
        elif replies.setdefault(given, {}).setdefault((model, repeat), reply) is not reply:
            problems.add(
                f"{path}, {place}: a second reply of {model!r} to {given!r}. Keep one, "
                "or give the second another model name."
            )
    problems.raise_if_any()
    if not replies:
        raise InputError(f"{path}: it has no replies. Check that it is the right file.")
    return replies


async def _matched(grid: Grid, replies: Replies) -> tuple[dict[str, Asked], dict[str, list[int]]]:
    """The prompts of the strategies that the replies answer, and their positions by task."""
    prompts: dict[str, Asked] = {}
    strategies: dict[str, list[int]] = {}
    for task in grid.tasks:
        blocks = [block for block in grid.blocks if block.task is task]
        own: list[tuple[int, dict[str, Asked]]] = []
        for position, arm in enumerate(blocks[0].arms):
            with suppress(NeedsReplies):
                asked: dict[str, Asked] = {}
                for block in blocks:
                    for index in range(len(block.series)):
                        asked |= await _prompts_of(block, arm, index)
                own.append((position, asked))
        # A vote shares a sample with its base, and counts only if it has replies of its own.
        for position, asked in sorted(own, key=lambda pair: len(pair[1])):
            if any(given in replies and given not in prompts for given in asked):
                prompts |= asked
                strategies.setdefault(task.name, []).append(position)
    return prompts, strategies


async def _narrowed(
    whole: Sweep, replies: Replies, strategies: Mapping[str, list[int]], name: str | None
) -> Sweep:
    """The sweep with the replies' models, and only the tasks and strategies that they answer."""
    content: dict[str, Any] = whole.file.manifest.model_dump(mode="json")
    for task, table in task_tables(content).items():
        if task not in strategies:
            del (content["tasks"] if task in content["tasks"] else content)[task]
            continue
        given = {key.lower(): table.pop(key) for key in list(table) if key.lower() in _REPLACED}
        if isinstance(listed := given.get("strategies"), list):
            given["strategies"] = [listed[position] for position in sorted(strategies[task])]
        table["reask"] = False  # There is no model to ask.
        table.update({"strategies": given["strategies"]} if "strategies" in given else {})
    models, repeats = zip(*(key for by in replies.values() for key in by), strict=True)
    content |= {**_outside_models(dict.fromkeys(models)), "repeats": max(repeats) + 1}
    # Other replies under the same name are then a changed run, whose trials are scored again.
    content["cache_tag"] = hashlib.sha256(ascii(replies).encode()).hexdigest()[:16]
    content["name"] = name or content["name"]
    sweep = await _prepared(whole.file, content)
    if judged := [task.name for task in sweep.grid.tasks if task.judge]:
        raise InputError(f"{judged[0]} needs a judge, and `score` makes no call. Use `run`.")
    return sweep


def _rows(
    grid: Grid, prompts: Mapping[str, Asked], replies: Replies, observer: Observer
) -> Iterator[CacheRow]:
    targets, now = {target.model.id: target for target in grid.targets}, time.time()
    first: dict[bytes, str] = {}
    unused = 0
    for given, by_model in replies.items():
        prompt = prompts[given]
        for (model, repeat), completion in by_model.items():
            question, text = Question(prompt.text, logprobs=prompt.logprobs), completion.text
            call = targets[model].call(question, repeat, prompt.sample)
            unused += first.setdefault(call.key, text) != text
            if prompt.logprobs and not completion.logprobs:
                completion = replace(completion, logprobs={text.strip(): 0.0})
            yield pack(call.answered(OUTSIDE, now, None, completion, Effort()))
    if unused:
        observer.tell(
            f"Warning: cases with the very same prompt share the first reply to it, so {unused:,} "
            "of the replies are not used."
        )


def _table(path: Path, problems: Problems) -> Iterator[Given]:
    """Rows of our own fields, or the lines of a batch's output."""
    for place, row in read_records(path, _FIELDS):
        if "custom_id" in row and row.keys() & {"response", "result", "error"}:
            endpoint = resolve_endpoint("anthropic" if "result" in row else "openai", None)
            try:
                name, result = batch_wire_for(endpoint).result(orjson.dumps(row))
                if isinstance(result, Completion) and not result.came_as_error:
                    yield place, name, result.served_model or "", 0, result
            except (Fault, orjson.JSONEncodeError):
                problems.add(f"{path}, {place}: not a line of a batch's output. Download it again.")
        elif missing := [field for field in _FIELDS if not isinstance(row.get(field), str)]:
            problems.add(
                f"{path}, {place}: there is no field `{missing[0]}` with text. Give each row the "
                "`id` that `causalsweep cases` wrote, your name for the `model`, and the `reply`."
            )
        else:
            reply = Completion(row["reply"].encode(errors="replace").decode(), "ok", Usage())
            yield place, str(row["id"]), str(row["model"]), 0, reply


def _is_log(path: Path) -> bool:
    if not path.name.lower().endswith((".json", ".json.gz")):
        return path.suffix.lower() == ".eval"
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
        text = text.encode(errors="replace").decode()
        completion = Completion(text, finish, usage, str(output["model"]))
        name, epoch = str(sample["id"]), int(sample["epoch"])
        yield f"sample {name}", name, str(header["eval"]["model"]), epoch - 1, completion

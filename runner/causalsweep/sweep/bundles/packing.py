"""Writes a run's bundle, with the user's files and with nothing private."""

import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from causalsweep.core.errors import InputError, Problems
from causalsweep.core.files import replacing
from causalsweep.core.templates import templates_in
from causalsweep.manifest.secrets import SECRET_NAME
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.prices import is_own_server
from causalsweep.report.publish import methods_files
from causalsweep.report.results import Results
from causalsweep.report.run import Run
from causalsweep.report.run_status import run_status
from causalsweep.store.cache import Cache
from causalsweep.store.cache_files import Selection, add_replies, export_replies
from causalsweep.store.database import store_errors
from causalsweep.store.replies import CacheRow, cache_key, pack
from causalsweep.sweep.bundles import reproducing as zipped
from causalsweep.sweep.execution.keys import environment
from causalsweep.sweep.execution.progress import Observer
from causalsweep.sweep.targets import resolve_targets
from causalsweep.task_api.layout import Row
from causalsweep.task_api.user_code import files_used

_RERUN = "Run its manifest again, and then bundle it."
_SHORTEST_SECRET = 8


class Privacy:
    """Knows the folders and secrets of the person who made a run."""

    def __init__(self, manifest: Row, folder: Path) -> None:
        self._folders = {f"{path}/": short for path, short in ((folder, "./"), (Path.home(), "~/"))}
        either = "|".join(map(re.escape, filter("//".__ne__, self._folders))) or "$^"
        self._path = re.compile(rf"(?<![\w.])(?:{either})")
        providers = manifest["providers"].values()
        named = {table["api_key_env"] for table in providers}
        self._secrets = {
            f"the value of {name}": value
            for name, value in environment(Path.cwd(), folder).items()
            if (name in named or SECRET_NAME.search(name)) and len(value) >= _SHORTEST_SECRET
        }
        # A run stores no header's value and no query, so what stands beside them is looked for.
        self._settings = {f"the header {h}": h for table in providers for h in table["headers"]}
        for table in providers:
            if address := re.match(r"[^?]*\?", table["base_url"] or ""):
                self._settings[f"{address[0]} with its query"] = address[0]

    def shortened(self, text: str) -> str:
        """With the manifest's folder as `.`, and the home folder as `~`."""
        return self._path.sub(lambda found: self._folders[found[0]], text)

    def check(self, name: str, content: bytes, *, is_own_file: bool = False) -> None:
        marks = self._secrets | (self._settings if name.endswith((".py", ".toml")) else {})
        if is_own_file and (found := self._path.search(content.decode(errors="replace"))):
            marks[f"the path {found[0]}"] = found[0]
        for what, mark in marks.items():
            if os.fsencode(mark) in content:
                raise InputError(f"{name} holds {what}, which is private. Take it out, and rerun.")


async def write_bundle(
    run: Run, out: Path, more: list[Path], observer: Observer, *, run_code: bool
) -> tuple[list[str], bool]:
    """Gives the user's files that it holds, and whether it was reproduced before it was written."""
    facts, limit = run.store.facts(), _limit(run)
    folder = Path(facts["manifest_folder"])
    privacy = Privacy(facts["manifest"], folder)
    with store_errors(out), TemporaryDirectory() as name:
        is_bundle = zipfile.is_zipfile(out) and zipfile.Path(out, zipped.INDEX).exists()
        if out.exists() and not is_bundle:
            raise InputError(f"{out} exists, and is not a bundle. Give --out another name.")
        scratch, root = Path(name), Path(name, "bundle")
        manifest, files = gathered(facts["manifest"], folder, more)
        manifest = orjson.loads(privacy.shortened(orjson.dumps(_offline(manifest)).decode()))
        for place, content in _parts(run, files, privacy):
            (root / place).parent.mkdir(parents=True, exist_ok=True)
            (root / place).write_bytes(content)
        add_replies(scratch, _rekeyed(run, manifest, privacy))
        with Cache(scratch) as replies:
            export_replies(replies, Selection(), root / zipped.REPLIES)
        index = zipped.Index(
            versions=zipped.versions(),
            manifest=manifest,
            limit=limit,
            starts=[replace(start, stopped=[]) for start in run.store.starts()],
            decisions={key: value for key, value in facts.items() if key in zipped.DECISIONS},
            sha256=zipped.checksums(root),
        )
        (root / zipped.INDEX).write_text(index.model_dump_json(indent=2), "utf-8")
        with zipfile.ZipFile(scratch / out.name, "w", zipfile.ZIP_DEFLATED) as bundle:
            for place in (zipped.INDEX, *index.sha256):
                privacy.check(place, content := (root / place).read_bytes())
                bundle.writestr(place, content)
        is_tried = await _try(run, scratch / out.name, list(files.values()), observer, run_code)
        with replacing(out) as new:
            new.write_bytes((scratch / out.name).read_bytes())
    return list(files), is_tried


def _limit(run: Run) -> int | None:
    """None if every trial has been tried, or else the number of a pilot's trials."""
    status = run_status(run.store, running=run.running)
    tried = status["trials"]["done"] + status["trials"]["failed"]
    is_whole = tried == status["trials"]["planned"]
    is_pilot = tried > 0 and tried == run.store.last_trial() + 1
    if run.store.fact("migrated"):
        raise InputError(f"{run.folder} was made by an older causalsweep. {_RERUN}")
    if run.running or status["stale_trials"] or not (is_whole or is_pilot):
        raise InputError(f"{run.folder} is not finished. Finish it, and then bundle it.")
    return None if is_whole else tried


def _offline(manifest: Row) -> Row:
    """With no address, header or source of a key. Providers that differed still do."""
    checked, providers = zipped.manifest_file(manifest, Path()).manifest, {}
    for number, (name, table) in enumerate(manifest["providers"].items(), 1):
        providers[name] = table | {"api_key_env": None, "api_key_command": None}
        providers[name]["headers"] = {"provider": str(number)} if table["headers"] else {}
        if table["base_url"]:  # a server of one's own is priced as free
            is_own = is_own_server(resolve_endpoint(name, checked.providers[name]))
            domain = "localhost" if is_own else "invalid"
            providers[name]["base_url"] = f"https://provider-{number}.{domain}/v1"
    return manifest | {"providers": providers}


def _parts(run: Run, files: dict[str, Path], privacy: Privacy) -> Iterator[tuple[str, bytes]]:
    for place, path in files.items():
        with store_errors(path):
            content = path.read_bytes()
        privacy.check(str(path), content, is_own_file=True)
        yield f"{zipped.FILES}/{place}", content
    results = Results(run.folder, run.snapshot())
    methods = methods_files(results, list(map(results.table, results.tables)))
    for place, text in (*zipped.scores_of(results), *methods.items()):
        yield place, privacy.shortened(text).encode()


def _rekeyed(run: Run, manifest: Row, privacy: Privacy) -> Iterator[CacheRow]:
    """The replies get new keys, since the run's own are made from secrets."""
    targets = resolve_targets(zipped.manifest_file(manifest, Path()), Problems())
    by_label = {target.model.label: target for target in targets}
    calls = (orjson.loads(line) for row in run.store.trials() for line in row.calls.splitlines())
    with Cache(run.cache) as cache:
        for call in calls:
            if not (reply := cache.find(bytes.fromhex(call["key"]))):
                raise InputError(f"{run.cache} lacks replies of the run. Give its --cache.")
            label, repeat, sample = call["slot"]
            target, served = by_label[privacy.shortened(label)], reply.completion.served_model
            request = reply.request | {"model": privacy.shortened(reply.request["model"])}
            key = cache_key(target.secret_identity, request, repeat, sample)
            completion = replace(
                reply.completion, served_model=served and privacy.shortened(served)
            )
            reply = reply._replace(key=key, endpoint=target.identity, model=target.model.id)
            yield pack(reply._replace(request=request, completion=completion))


async def _try(
    run: Run, bundle: Path, files: list[Path], observer: Observer, run_code: bool
) -> bool:
    out = bundle.with_name("again")
    try:
        _, problems = await zipped.reproduce(bundle, out, observer, run_code=run_code, report=False)
    except zipped.NeedsCode:  # then only what can be seen without running it is checked
        began = run.start.started_at
        problems = [f"{path} has changed since." for path in files if path.stat().st_mtime > began]
        if not any(path.suffix == ".py" for path in files):
            problems = ["its Python is in no file. Name it as file.py:NAME, or add --run-code."]
        if not problems:
            return False
    except InputError as error:
        problems = list(error.problems)
    if problems:
        remedy = f"{_RERUN} If your Python reads more files, add them with --include."
        raise InputError(f"{run.folder} would not reproduce. {remedy}", *problems)
    return True


def gathered(manifest: Row, folder: Path, more: list[Path]) -> tuple[Row, dict[str, Path]]:
    """The manifest with its paths as they are in the bundle, and the files by those paths."""
    files: dict[str, Path] = {}
    outside: dict[Path, str] = {}

    def place(path: Path) -> str:
        root = next((root for root in (folder, *outside) if path.is_relative_to(root)), path.parent)
        name = "" if root == folder else outside.setdefault(root, f"outside-{len(outside) + 1}")
        return Path(name, path.relative_to(root)).as_posix()

    def take(path: Path) -> str:
        name, found = place(path), [path]
        if path.is_dir():
            found = [template for _, template in templates_in(path)]
        elif path.suffix == ".py":
            found += files_used(path)
        files.update((place(file), file) for file in found)
        return name

    moved = zipped.with_paths(manifest, folder, take)
    for path in more:
        take(Path(os.path.normpath(path.absolute())))
    return moved, files

"""Checks a file's rows and renders their prompts, in one pass, into a temporary file."""

import re
import tempfile
import threading
import unicodedata
import weakref
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from causalsweep.core.errors import InputError, Problems, located
from causalsweep.core.files import MEGABYTE, read_text
from causalsweep.manifest.schema import resolve_path
from causalsweep.task_api.answer_types import YES_NO, plain
from causalsweep.task_api.layout import Row
from causalsweep.task_api.records import Cell, read_records, stop_if_many
from causalsweep.task_api.task import Context
from causalsweep.tasks.dataset.fields import Prompt, Selector, field_of, nested
from causalsweep.tasks.dataset.settings import DatasetSettings
from causalsweep.tasks.dataset.targets import (
    as_text,
    as_written,
    options_and_target,
    whole_if_it_is,
)

ROWS_CHECKED_FOR_TARGET = 100
_BOOLEANS = {"true": True, "false": False}
# As numbers, 007 and 1.10 would lose a zero, and join the groups 7 and 1.1.
_CODE = re.compile(r"0\d.*|.*[.,]\d*[1-9]0+|.*%")


class Spool:
    """A list of lines on disk, so that memory holds only their offsets.

    It pickles with its content, for a cluster's workers.
    """

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the spool)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._offsets = array("q", [0])
        for line in lines:
            self._offsets.append(self._offsets[-1] + self._file.write(line))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        with self._lock:
            start = self._file.seek(self._offsets[index])
            return self._file.read(self._offsets[index + 1] - start)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, ([zlib.compress(line) for line in self],)


def _unpacked(packed: list[bytes]) -> Spool:
    return Spool(map(zlib.decompress, packed))


def checked_rows(settings: DatasetSettings, context: Context) -> Iterator[bytes]:
    """The JSON of what each case is made from. The rows' problems are raised together."""
    path = resolve_path(context.folder, settings.dataset)
    prompt, target = _prompt(settings, context), Selector(settings.target, "target")
    choices = Selector(settings.choices, "choices") if isinstance(settings.choices, str) else None
    wanted = [*prompt.variables, *target.headings, *(choices.headings if choices else ())]
    wanted += filter(None, (*settings.by, settings.cluster))
    wanted += filter(None, (settings.labelled_answer, settings.human_label))
    problems, number = Problems(), 0
    records = read_records(path, wanted, settings.rows, settings.columns)
    for number, (place, flat) in enumerate(records, 1):
        row = nested(flat)
        if number == 1 and "row" not in wanted and row.keys().isdisjoint(wanted):
            with located(str(path)):
                _check_layout(row, wanted)
        with problems.at(f"{path}, {place}"):
            entry = _entry(row, prompt, target, choices, settings)
            try:
                yield orjson.dumps(entry | {"number": number, "place": place}, str)
            except orjson.JSONEncodeError as error:
                raise InputError(f"a value can't be stored ({error}). Mend it.") from None
        if number <= ROWS_CHECKED_FOR_TARGET and not problems.found:
            check_hides_target("the prompt", prompt.render, row, target)
        stop_if_many(problems, path)
    problems.raise_if_any()
    if not number:
        raise InputError(f"{path}: it has no rows. Check that it is the right file.")


def check_hides_target(what: str, render: Callable[[Row], str], row: Row, target: Selector) -> None:
    """A prompt shows its target if it changes with it, or can't do without it."""
    shown, other = render(row), target.with_another_value(row)
    with suppress(InputError):
        if render(other) == shown:
            return
    raise InputError(
        f"{what} shows the target, {target.source!r}, so a model could copy it. Leave it out."
    )


def _check_layout(first: Row, wanted: list[str]) -> None:
    """Says what the settings lack, if the first row has none of the fields that they name."""
    for key, rows in first.items():
        if (
            isinstance(rows, list)
            and rows
            and isinstance(rows[0], dict)
            and rows[0].keys() & wanted
        ):
            raise InputError(f'its rows seem to be under {key!r}. Add rows = "{key}".')
    if all(isinstance(value, Cell) for value in first.values()):
        raise InputError(
            f"its header is {', '.join(map(repr, first)):.200}, with none of the fields that "
            'the task names. If it has no header, name its columns: columns = ["q", "a"].'
        )


def _prompt(settings: DatasetSettings, context: Context) -> Prompt:
    if not settings.template:
        return Prompt(settings.prompt or "", "prompt")
    path = resolve_path(context.folder, settings.template)
    return Prompt(read_text(path, max_bytes=MEGABYTE), str(path))


def _entry(
    row: Row, prompt: Prompt, target: Selector, choices: Selector | None, settings: DatasetSettings
) -> Row:
    if not (text := prompt.render(row)):
        raise InputError("the prompt is empty. Fill in the row, or remove it.")
    options, value = None, target.value(row)
    if choices:
        options, value = options_and_target(choices.value(row), value)
        text += "\n" + "".join(f"\n{label}. {option}" for label, option in options.items())
    groups = {name: _group(row, name) for name in (*settings.by, settings.cluster) if name}
    if settings.cluster and groups[settings.cluster][0] is None:
        raise InputError(f"the cluster {settings.cluster!r} is empty. Fill it in.")
    written = as_written(value, settings)
    entry = {"prompt": text, "written": written, "options": options, "groups": groups, "row": row}
    if settings.labelled_answer and settings.human_label:
        entry["labelled"] = _labelled(row, settings.labelled_answer, settings.human_label)
    return entry


def _labelled(row: Row, answer: str, label: str) -> tuple[str, bool] | None:
    """An answer, and whether a person found it right. Most rows may have neither field."""
    try:
        mark = field_of(row, label)
    except InputError:
        return None
    if mark is None or not (word := plain(as_text(mark)).removesuffix(".0")):
        return None
    if (meant := {"1": "yes", "0": "no", **YES_NO}.get(word)) is None:
        raise InputError(
            f"the label {label!r} is {word!r:.60}. Write yes or no, or leave it empty."
        )
    if (marked := field_of(row, answer)) in (None, ""):
        raise InputError(f"it has a label, but {answer!r} is empty. Fill in the marked answer.")
    return as_text(marked), meant == "yes"


def _group(row: Row, name: str) -> tuple[Any, Any]:
    """A field's value, and the value as written, for a column that turns out to be text."""
    value = field_of(row, name)
    if isinstance(value, list | dict):
        raise InputError(f"{name!r} holds several values. Name a field that holds one.")
    if value == "":
        return None, None
    if isinstance(value, str) and not unicodedata.is_normalized("NFC", value):
        value = unicodedata.normalize("NFC", value)
    if not isinstance(value, Cell):
        return whole_if_it_is(value), value
    number = None if _CODE.fullmatch(value) else value.number()
    if number is None or abs(number) >= 2**53:
        return _BOOLEANS.get(value.lower(), value), value
    return whole_if_it_is(number), value

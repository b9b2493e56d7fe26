"""Reads a row's fields, checks them and renders its prompt, in one pass, into a temporary file."""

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

import jinja2
import orjson
from jinja2 import nodes
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import ImmutableSandboxedEnvironment

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.files import MEGABYTE, read_text
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api.answer_types import YES_NO, plain
from causalsweep.task_api.layout import Row
from causalsweep.task_api.records import Cell, read_records
from causalsweep.task_api.task import Context
from causalsweep.tasks.dataset.settings import (
    DatasetSettings,
    as_text,
    as_written,
    options_and_target,
    whole_if_it_is,
)

ROWS_CHECKED_FOR_TARGET = 100
_BOOLEANS = {"true": True, "false": False}
# As numbers, 007 and 1.10 would lose a zero, and join the groups 7 and 1.1.
_CODE = re.compile(r"0\d.*|.*[.,]\d*[1-9]0+|.*%")


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field named `items` or `values` comes before the method of that name."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


def _not_null(value: Any) -> Any:
    if value is None:
        raise ValueError("a field that it shows is null")
    return value


_JINJA = _Environment(
    undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_not_null
)


class Prompt:
    def __init__(self, source: str, place: str) -> None:
        try:
            self.variables = find_undeclared_variables(_JINJA.parse(source))
            self._template = _JINJA.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{place}, line {error.lineno}: {str(error.message).rstrip('.')}. Write a field as "
                '{{ name }}, or as {{ row["odd name"] }} if its name has a space or a sign.'
            ) from None
        if not self.variables:
            raise InputError(f"{place} is the same for every row. Put {{{{ FIELD }}}} in it.")
        self._template.globals = dict(_JINJA.globals)  # Jinja's own chain of them is slow to copy

    def render(self, row: Row) -> str:
        try:
            return self._template.render({"row": row, **row}).strip()
        except Exception as error:  # a template is a small program, and can raise anything
            raise _failure("the prompt", error, row) from None


class Selector:
    """The name of a field or, in a row that has no such field, a Jinja expression."""

    def __init__(self, source: str, key: str) -> None:
        self.source, self._key = source, key
        self._fields: set[tuple[Any, ...]] = set()
        self._expression = None
        code = source.strip().removeprefix("{{").removesuffix("}}")
        try:
            self._fields = set(_fields_in(_JINJA.parse(f"{{{{ {code} }}}}")))
            self._expression = _JINJA.compile_expression(code, undefined_to_none=False)
        except jinja2.TemplateSyntaxError as error:
            self._mistake = str(error.message).rstrip(".")
        self.headings = [source, *(str(path[0]) for path in self._fields if path)]
        """The columns that it may stand for."""

    def value(self, row: Row) -> Any:
        if all(map(str.isidentifier, self.source.split("."))) or self.source in _names(row):
            return field_of(row, self.source)
        if self._expression is None:
            raise InputError(
                f"`{self._key}` is neither a field nor an expression ({self._mistake}). "
                f"{did_you_mean(self.source, _names(row))}"
            )
        try:
            value: Any = self._expression({"row": row, **row})
            if isinstance(value, jinja2.Undefined):
                str(value)  # raises, and says what is undefined
            is_lazy = isinstance(value, Iterable) and not isinstance(value, str | dict)
            return list(value) if is_lazy else value
        except Exception as error:
            raise _failure(f"`{self._key}`", error, row) from None

    def check_hidden(self, what: str, render: Callable[[Row], str], row: Row) -> None:
        """A prompt shows this target if it changes with it, or can't do without it.

        A value that is worked out from several fields stands nowhere, and so is hidden.
        """
        paths, shown = {(self.source,)} if self.source in row else self._fields, render(row)
        with suppress(InputError):
            if len(paths) != 1 or render(_changed(row, min(paths), self.value(row))) == shown:
                return
        raise InputError(
            f"{what} shows the target, {self.source!r}, so a model could copy it. Leave it out."
        )


def _fields_in(node: nodes.Node) -> Iterable[tuple[Any, ...]]:
    """The path of each field that an expression reads, such as ("meta", "answer")."""
    path: list[Any] = []
    inner = node
    while isinstance(inner, nodes.Getattr) or (
        isinstance(inner, nodes.Getitem) and isinstance(inner.arg, nodes.Const)
    ):
        path.insert(0, inner.attr if isinstance(inner, nodes.Getattr) else inner.arg.as_const())
        inner = inner.node
    if isinstance(inner, nodes.Name):
        return [tuple(path) if inner.name == "row" else (inner.name, *path)]
    return [found for child in node.iter_child_nodes() for found in _fields_in(child)]


def _changed(value: Any, path: tuple[Any, ...], target: Any) -> Any:
    if isinstance(value, dict):
        if path and path[0] in value:
            return value | {path[0]: _changed(value[path[0]], path[1:], target)}
        return dict.fromkeys(value, "?")  # scores by option: the options may be shown
    if isinstance(value, list) and path and path[0] in range(-len(value), len(value)):
        return [*value[: path[0]], "?", *value[path[0] :][1:]]
    if isinstance(value, str) and isinstance(target, str | int | float):
        before, found, after = value.rpartition(str(target).strip() or "\0")
        # A target that was converted, as from "1,000" to 1000, is taken to stand at the end.
        return f"{before}?!{after}" if found else f"{value.rstrip()}?!"
    return "?"


def nested(row: Row) -> Row:
    """The row, in which a flat column `meta.rung` is also the field `rung` of `meta`."""
    whole = dict(row)
    for name in (name for name in row if "." in name and name.partition(".")[0] not in row):
        *parents, last = name.split(".")
        inner: Any = whole
        for parent in parents:
            inner = inner.setdefault(parent, {}) if isinstance(inner, dict) else None
        if isinstance(inner, dict):
            inner[last] = row[name]
    return whole


def field_of(row: Row, name: str) -> Any:
    if name in row:
        return row[name]
    value: Any = row
    for part in name.split("."):
        if not isinstance(value, dict) or part not in value:
            raise InputError(f"there is no field {name!r}. {did_you_mean(name, _names(row))}")
        value = value[part]
    return value


def _names(row: Row) -> list[str]:
    inner = (f"{name}.{key}" for name in row if isinstance(row[name], dict) for key in row[name])
    return [*row, *inner]


def _failure(place: str, error: Exception, row: Row) -> InputError:
    if not isinstance(error, jinja2.UndefinedError):
        return InputError(f"in {place}, {error}. Mend the row or {place}.")
    name = str(error).split("'")[-2] if "'" in str(error) else ""
    return InputError(f"in {place}, {error}. {did_you_mean(name, _names(row))}")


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
    file = settings.template and resolve_path(context.folder, settings.template)
    source = read_text(file, max_bytes=MEGABYTE) if file else settings.prompt or ""
    prompt, target = Prompt(source, str(file or "prompt")), Selector(settings.target, "target")
    choices = Selector(settings.choices, "choices") if isinstance(settings.choices, str) else None
    wanted = [*prompt.variables, *target.headings, *(choices.headings if choices else ())]
    wanted += filter(None, (*settings.by, settings.cluster))
    wanted += filter(None, (settings.labelled_answer, settings.human_label))
    problems, number = Problems(path), 0
    records = read_records(path, wanted, settings.rows, settings.columns)
    for number, (place, flat) in enumerate(records, 1):
        row = nested(flat)
        if number == 1 and "row" not in wanted and row.keys().isdisjoint(wanted):
            key = next((key for key in row if isinstance(row[key], list)), "KEY")
            raise InputError(
                f"{path}, {place}: it has {', '.join(map(repr, flat)):.200}, and none of the "
                f'fields that the task names. If the rows are under a key, add rows = "{key}". '
                'If there is no header, name the columns: columns = ["q", "a"].'
            )
        with problems.at(f"{path}, {place}"):
            entry = _entry(row, prompt, target, choices, settings)
            try:
                yield orjson.dumps(entry | {"number": number, "place": place}, str)
            except orjson.JSONEncodeError as error:
                raise InputError(f"a value can't be stored ({error}). Mend it.") from None
        if number <= ROWS_CHECKED_FOR_TARGET and not problems.found:
            target.check_hidden("the prompt", prompt.render, row)
    problems.raise_if_any()
    if not number:
        raise InputError(f"{path}: it has no rows. Check that it is the right file.")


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
        raise InputError(f"the label {label!r} is {word!r:.60}. Write yes, no or nothing.")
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

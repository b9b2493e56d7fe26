"""A row's fields, as the prompt shows them and as `target` and `choices` compute with them."""

from collections.abc import Iterable
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import ImmutableSandboxedEnvironment

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.task_api.layout import Row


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

    @property
    def headings(self) -> list[str]:
        """The columns that it may stand for."""
        return [self.source, *(str(path[0]) for path in self._fields if path)]

    def value(self, row: Row) -> Any:
        if _is_field(row, self.source) or all(map(str.isidentifier, self.source.split("."))):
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

    def with_another_value(self, row: Row) -> Row:
        """The row with other text where this finds its value, to see whether a prompt changes.

        A value that is worked out from several fields stands nowhere, so that row stays as it is.
        """
        paths = {(self.source,)} if self.source in row else self._fields
        if len(paths) != 1:
            return row
        changed: Row = _changed(row, min(paths), self.value(row))
        return changed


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


def _is_field(row: Row, name: str) -> bool:
    return name in row or ("." in name and name in _names(row))


def _names(row: Row) -> list[str]:
    inner = (f"{name}.{key}" for name in row if isinstance(row[name], dict) for key in row[name])
    return [*row, *inner]


def _failure(place: str, error: Exception, row: Row) -> InputError:
    if not isinstance(error, jinja2.UndefinedError):
        return InputError(f"in {place}, {error}. Mend the row or {place}.")
    name = str(error).split("'")[-2] if "'" in str(error) else ""
    return InputError(f"in {place}, {error}. {did_you_mean(name, _names(row))}")

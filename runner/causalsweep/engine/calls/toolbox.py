"""The tools that a strategy offers: how they are described to a model, checked and run."""

import inspect
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, cast, get_type_hints

import orjson
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from causalsweep.core.asking import Tool, ToolCall, ToolError, ToolResult
from causalsweep.core.errors import InputError
from causalsweep.providers.types import ToolSpec

MOST_CALLS_PER_ROUND = 64
MOST_RESULT_CHARACTERS = 100_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")


class Toolbox:
    """A model chooses only among the functions offered, and its arguments are checked as JSON."""

    def __init__(self, functions: Sequence[Tool]) -> None:
        if not isinstance(functions, Sequence) or not all(map(callable, functions)):
            raise TypeError("ask takes `tools` as a list of functions")
        # All instances share the description of a method.
        self._tools = {}
        for one in functions:
            spec, checker = _describe(getattr(one, "__func__", one), bound=inspect.ismethod(one))
            self._tools[spec.name] = one, checker, spec
        self.specs = tuple(spec for _, _, spec in self._tools.values())
        if len(self._tools) < len(functions):
            raise InputError("two tools have the same name. Rename one.")

    async def run(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Each call's result. They run one after another, so that a replay gives the same."""
        results = [await self._run(call) for call in calls[:MOST_CALLS_PER_ROUND]]
        too_many = f"one reply may make at most {MOST_CALLS_PER_ROUND} calls."
        return results + [_failed(call, too_many) for call in calls[MOST_CALLS_PER_ROUND:]]

    async def _run(self, call: ToolCall) -> ToolResult:
        if call.name not in self._tools:
            known = ", ".join(self._tools)
            return _failed(call, f"there is no tool {call.name!r}. The tools are {known}.")
        function, checker, _ = self._tools[call.name]
        if not (written := call.arguments.strip() or "{}").startswith("{"):
            return _failed(call, f"the arguments must be a JSON object, not {written}")
        try:
            arguments = checker.validate_json(written)
        except ValidationError as invalid:
            places = ((".".join(map(str, e["loc"])), e["msg"]) for e in invalid.errors())
            problems = (f"{place}: {problem}".removeprefix(": ") for place, problem in places)
            return _failed(call, f"{'; '.join(problems)}. The arguments were {written}")
        try:
            returned = function(**arguments)
            returned = await returned if inspect.isawaitable(returned) else returned
        except ToolError as error:
            return _failed(call, str(error))
        return ToolResult(call, _clipped(_as_text(returned, call.name)))


def _failed(call: ToolCall, problem: str) -> ToolResult:
    return ToolResult(call, _clipped(f"Error: {problem}"), failed=True)


def _clipped(text: str) -> str:
    kept = text[:MOST_RESULT_CHARACTERS].encode(errors="replace").decode()
    return kept if len(kept) == len(text) else f"{kept}\n(The rest is cut off.)"


def _as_text(returned: Any, name: str) -> str:
    if isinstance(returned, str):
        return returned
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    try:
        return orjson.dumps(returned, _plain, options).decode()
    except orjson.JSONEncodeError:
        kind = type(returned).__name__
        raise InputError(f"the tool {name} returned a {kind} that JSON can't hold.") from None


def _plain(value: Any) -> Any:
    """A set is sorted, since its order would differ in a replay and change the cache key."""
    is_set = isinstance(value, set | frozenset)
    return sorted(value, key=str) if is_set else to_jsonable_python(value)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@lru_cache(maxsize=256)
def _describe(function: Tool, *, bound: bool) -> tuple[ToolSpec, TypeAdapter[dict[str, Any]]]:
    """What the model is told, and the check of its arguments."""
    name = getattr(function, "__name__", "")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"the tool {function!r:.80} needs a name of up to 64 ASCII letters, digits and _. "
            "Define it with `def`."
        )

    def arguments(**given: Any) -> dict[str, Any]:
        return given

    try:
        signature = inspect.signature(partial(function, None) if bound else function)
        hints = get_type_hints(function, include_extras=True)
        for p in signature.parameters.values():
            if p.name not in hints or p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise TypeError(f"{p} is not a named parameter with a type")
        arguments.__signature__ = signature  # type: ignore[attr-defined]
        arguments.__annotations__ = hints
        checker: TypeAdapter[dict[str, Any]] = TypeAdapter(cast(Any, arguments))
        schema = checker.json_schema(schema_generator=_WithoutTitles)
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise InputError(
            f"the tool {name}: {str(error).partition('. ')[0]}. Annotate each parameter with a "
            "type that JSON can hold, as in `node: str`."
        ) from None
    return ToolSpec(name, inspect.getdoc(function) or "", schema), checker

"""What the manifest's tables have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
    model_serializer,
    model_validator,
)

from causalsweep.core.files import shipped
from causalsweep.core.spelling import keyword
from causalsweep.core.text import printable

DEFAULT_CASES = 200
OPENING = 2
"""The cases of every size in the first stage: one pair of twins."""
SIZES_IN_A_STAGE = 2

_LARGEST = 10**9

T = TypeVar("T")

Level = Literal["L0", "L1", "L2", "L3"]
Split = Literal["train", "test"]


@dataclass(frozen=True, slots=True)
class Ladder:
    least: int
    most: int

    @classmethod
    def read(cls, given: dict[Any, Any]) -> Self:
        ends = {str(key).lower(): value for key, value in given.items()}
        if ends.keys() != {"from", "to"} or not all(
            type(end) is int and 1 <= end <= _LARGEST for end in ends.values()
        ):
            raise ValueError("sizes: give a list, or two sizes as in { from = 6, to = 400 }")
        if len((ladder := cls(ends["from"], ends["to"])).sizes) < 3:
            raise ValueError(
                "sizes: a search needs three sizes. Raise `to` to twice `from` or more"
            )
        return ladder

    @property
    def sizes(self) -> list[int]:
        """Two for each doubling, and the largest."""
        steps = (round(self.least * 2 ** (step / 2)) for step in count())
        return sorted({*takewhile(lambda size: size * 1.15 < self.most, steps), self.most})

    def length(self, cases: int) -> int:
        """How many cases each size must have, so that an arm can meet `cases` over all sizes."""
        return OPENING + (cases - OPENING * len(self.sizes)) // SIZES_IN_A_STAGE


def parts_of(annotation: Any) -> list[Any]:
    """The annotation and all that is nested in it."""
    return [annotation, *(part for inner in get_args(annotation) for part in parts_of(inner))]


def respelt(value: Any, annotation: Any) -> Any:
    """`value`, or its entries or keys, spelt like the fixed choices in `annotation`."""
    literals = (part for part in parts_of(annotation) if get_origin(part) is Literal)
    exact = [choice for part in literals for choice in get_args(part) if isinstance(choice, str)]
    if not (choices := {keyword(choice): choice for choice in exact}):
        return value
    if isinstance(value, dict):
        keys = [respelt(key, annotation) for key in value]
        return dict(zip(keys, value.values(), strict=True)) if len({*keys}) == len(keys) else value
    if isinstance(value, list):
        return [respelt(item, annotation) for item in value]
    is_other = isinstance(value, str) and value not in exact
    return choices.get(keyword(value), value) if is_other else value


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    _lone_key: ClassVar[str] = ""
    """The key whose value may stand for the whole table."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        """Letter case matters neither in keys nor in fixed choices, such as "L1"."""
        if cls._lone_key and isinstance(given, str | bool):
            given = {cls._lone_key: given}
        if not isinstance(given, dict):
            return given
        table, fields = {}, cls.model_fields
        for key, value in given.items():
            lower = str(key).lower()
            name = lower if lower in fields and lower not in given and key not in fields else key
            table[name] = respelt(value, fields[name].annotation) if name in fields else value
        return table

    @model_validator(mode="after")
    def _can_be_stored(self) -> Self:
        try:
            orjson.dumps(self.model_dump(mode="json"))
        except (TypeError, ValueError):
            raise ValueError("holds a huge number or other value that JSON can't carry") from None
        return self


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _no_repeats(values: Sequence[T]) -> Sequence[T]:
    for position, value in enumerate(values):
        if value in values[:position]:
            raise ValueError(f"entry {position + 1} repeats an earlier one. Remove it")
    return values


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _one_line(text: str) -> str:
    if not text.strip() or len(text) > 200 or printable(text) != text or "\n" in text:
        raise ValueError("should be one line of 1 to 200 printable characters")
    return text


Axis = Annotated[
    tuple[T, ...], Field(max_length=1000), BeforeValidator(_as_list), AfterValidator(_no_repeats)
]
"""One axis of the grid: a list without repeats. A lone value stands for a list of one."""

Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_boolean)]
Label = Annotated[str, AfterValidator(_one_line)]
AnyCase = Annotated[Label, AfterValidator(str.lower)]


class StrategySettings(Settings):
    """A strategy by name, as `file.py:function` or as a template. Other keys are its options."""

    model_config = ConfigDict(extra="allow")
    _lone_key = "name"

    name: Label | None = None
    """A built-in or registered strategy, or `file.py:function`. Other keys are its options."""
    template: Label | None = None
    """A file that is the whole prompt."""
    label: Label | None = None
    """The label in tables."""

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.name is None and self.template is None:
            raise ValueError("give the strategy a `name`, or a `template` file")
        return self


class GraphSettings(Settings):
    """A shipped network's name or a file, with the files that go with it."""

    _lone_key = "source"
    source: Label
    """A shipped network or a graph file."""
    name: Label | None = None
    """The `graph` label in results. Unset means the network's name or the file's stem."""
    metadata: dict[Level, Label] = {}
    """The user's own metadata files, by the level that each stands for."""
    cut_to: Axis[Count] = ()
    """Sizes to cut the graph down to. Empty means the whole graph."""

    @field_validator("source")
    @classmethod
    def _shipped_in_any_case(cls, given: str) -> str:
        networks = (path.stem for path in shipped("graphs").glob("*.json"))
        return given.lower() if given.lower() in networks else given


class StopSettings(Settings):
    """When a task has its answer, and needs no more cases."""

    _lone_key = "when"
    when: Literal["best_strategy", "best_model", "precise"]
    """What must be known before the task stops."""
    metric: Label | None = None
    """Unset means the task's headline metric."""
    half_width: Positive | None = None
    """For `precise`: half the width of the interval."""

    @model_validator(mode="after")
    def _has_a_width_if_precise(self) -> Self:
        if self.when == "precise" and self.half_width is None:
            raise ValueError('when = "precise" needs a `half_width`, such as 0.05')
        if self.when != "precise" and self.half_width is not None:
            raise ValueError('`half_width` is only for when = "precise". Remove it')
        return self


class TaskSettings(Settings):
    """A task's table in a manifest. A task's own settings are the fields of a subclass."""

    strategies: Axis[StrategySettings] = Field((), min_length=1)
    """How the model is asked. Unset means the task's first strategy."""
    reask: bool = True
    """Whether a reply that can't be parsed gets one follow-up that asks for the answer alone."""
    headline: Label | None = None
    """The metric that ranks models and leads the findings. Unset means the first of the task."""
    stop: StopSettings | None = None
    """Stop buying cases once the answer is known."""
    level: Annotated[float, BeforeValidator(_not_boolean)] | None = None
    """The headline score at which an arm has broken down. Unset means 0.75 of the best."""
    _ladder: Ladder | None = PrivateAttr(None)

    @property
    def size_ladder(self) -> Ladder | None:
        """Set if `sizes` was given as `{ from, to }`. `sizes` then lists the ladder's sizes."""
        return self._ladder

    @model_validator(mode="wrap")
    @classmethod
    def _with_ladder(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        keys = {str(key).lower(): key for key in given} if isinstance(given, dict) else {}
        ends = given[keys["sizes"]] if "sizes" in keys.keys() & cls.model_fields else None
        if not (isinstance(ends, dict) and {"from", "to"} & {str(key).lower() for key in ends}):
            return validate(given)
        if "cases" not in cls.model_fields:
            raise ValueError("sizes: a search needs a task with a `cases` setting. Give a list")
        ladder, cases = Ladder.read(ends), keys.get("cases", "cases")
        settings = validate({cases: DEFAULT_CASES, **given, keys["sizes"]: ladder.sizes})
        settings._ladder = ladder
        return settings

    @model_serializer(mode="wrap")
    def _as_given(self, dump: Callable[[Self], Any]) -> Any:
        table = dump(self)
        if (ladder := self._ladder) and "sizes" in table:
            table["sizes"] = {"from": ladder.least, "to": ladder.most}
        return table


class SplitSettings(TaskSettings):
    split: Split | None = None
    """Only the cases for training or for testing, which share no structure. Unset means all."""


class GraphTaskSettings(SplitSettings):
    strategies: Axis[StrategySettings] = Field(min_length=1)
    """How the model is asked."""
    sizes: Axis[Count] = ()
    """Numbers of nodes of random graphs, or `{ from, to }` to search for the breakdown size."""
    graphs: Axis[GraphSettings] = ()
    """Shipped networks or graph files."""
    metadata: Axis[Level] = Field(("L1",), min_length=1)
    """How much a prompt says of the variables, from codes alone (`L0`) to hints (`L3`)."""
    hint_share: Share = 0.5
    """The share of edges that the hints of `L3` state."""

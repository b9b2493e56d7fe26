"""The rows that are asked, as cases, and what is true of them as a whole."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from random import Random
from typing import Any, Literal

import orjson

from causalsweep.core.errors import InputError, Problems, located
from causalsweep.core.spelling import check_one_spelling
from causalsweep.core.templates import Templates
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api import answer_types
from causalsweep.task_api.case import Exported
from causalsweep.task_api.catalog import RESERVED_COLUMNS, common_type
from causalsweep.task_api.layout import Row
from causalsweep.task_api.records import stop_if_many
from causalsweep.task_api.task import Context, TextCase
from causalsweep.tasks.dataset.rows import Spool, checked_rows
from causalsweep.tasks.dataset.settings import (
    DatasetSettings,
    Written,
    as_text,
    scorer_for,
    target_of,
)
from causalsweep.tasks.splits import side_of

Scale = Literal["percentages", "fractions", "any"]
"""What all numeric targets are, which decides whether a reply of 25% means 0.25."""

_MOST_VALUES_COUNTED = 1000
_TAKEN = re.compile(
    r"row_number|truth|predicted|(?:human|judge)_label|(?:correct|absolute_error)(?:_.*)?|\W.*"
)
_TEMPLATES_OWN = ("description", "definition", "structured", "answer_format")


def column_of(name: str) -> str:
    """The column of a field that scores are broken down or clustered by."""
    return f"row.{name}" if name in RESERVED_COLUMNS or _TAKEN.fullmatch(name) else name


@dataclass(frozen=True, eq=False)
class DatasetCase(TextCase):
    row: Row = field(default_factory=dict)
    """Every field of the row. `fields` has only those that are columns."""
    reading: tuple[str, Scale, dict[str, str]] = ("exact", "any", {})
    """The scorer, the scale and the options."""
    labelled: tuple[str, bool] | None = None
    """An answer that a person has marked, and whether they found it right."""

    def grading(self) -> Row:
        """What `restore` needs. A run does not store it."""
        return {"target": self.target, "reading": self.reading}

    @classmethod
    def restore(cls, record: Row) -> "DatasetCase":
        """A case that can read and score an answer, and has no prompt."""
        target, (scorer, scale, options) = record["target"], record["reading"]
        parse, _, _ = _answering(scorer, scale, target, options, are_listed=False)
        return cls("", target, parse, reading=(scorer, scale, options))

    @property
    def facts(self) -> Row:
        """A template sees the row, and not the column `truth`, which would show the target."""
        own = {name: value for name, value in self.row.items() if name not in _TEMPLATES_OWN}
        return {"row_number": self.fields["row_number"], "row": self.row, **own}

    def export(self) -> Exported:
        fields = dict(self.fields)
        return Exported(fields.pop("truth"), fields)


@dataclass(frozen=True, eq=False)
class DatasetSeries:
    spool: Spool
    settings: DatasetSettings
    templates: Templates
    digest: str
    scorer: str
    scale: Scale
    kinds: Mapping[str, type]
    """The type of each field in `by` and `cluster`."""
    distinct: Mapping[str, int]
    """How many values each has in the file, up to `_MOST_VALUES_COUNTED`."""
    majority: Any
    labels: Row = field(default_factory=dict)

    def alone(self, settings: DatasetSettings, context: Context) -> "list[DatasetSeries]":
        return [self]

    def __len__(self) -> int:
        return len(self.spool)

    def case(self, index: int) -> DatasetCase:
        entry = orjson.loads(self.spool[index])
        target = target_of(entry, self.scorer, self.settings)
        fields = {"row_number": entry["number"], "truth": as_text(target)}
        for name, (value, written) in entry["groups"].items():
            kind = self.kinds[name]
            typed = None if value is None else as_text(written) if kind is str else kind(value)
            fields[column_of(name)] = typed
        options = entry["options"] or self.settings.shared_options
        parse, expects, schema = _answering(
            self.scorer, self.scale, target, options, are_listed=bool(self.settings.choices)
        )
        return DatasetCase(
            entry["prompt"],
            target,
            parse,
            expects,
            fields,
            schema=schema,
            templates=self.templates,
            row=entry["row"],
            reading=(self.scorer, self.scale, options if self.scorer == "choice" else {}),
            labelled=entry.get("labelled"),
        )

    def baselines(self, case: DatasetCase) -> dict[str, Any]:
        return {} if self.majority is None else {"majority": self.majority}


def _answering(
    scorer: str, scale: Scale, target: Any, options: dict[str, str], *, are_listed: bool
) -> tuple[Callable[[str], Any], str, Row]:
    """How an answer is read, the words that ask for it, and its JSON schema."""
    text: Row = {"type": "string"}
    match scorer:
        case "exact":
            return partial(answer_types.text, like=target), "your answer alone", text
        case "yes_no":
            return answer_types.yes_no, "yes or no", text | {"enum": ["yes", "no"]}
        case "choice":
            expects = f"one of: {', '.join(options)}" if are_listed else "the letter of your choice"
            return partial(answer_types.choice, options), expects, text | {"enum": [*options]}
        case "number" if scale == "percentages":
            return _percentage, "a percentage, with its % sign", text
        case "number":
            parse = partial(answer_types.number, percent=scale == "fractions")
            return parse, "a number", {"type": "number"}
        case "set":
            expects = 'a JSON list, such as ["a", "b"], or [] if it is empty'
            return answer_types.members, expects, {"type": "array", "items": text}
        case "judge":
            return str, "your whole answer on that one line", text
    return str, "your answer", text


def _percentage(answer: str) -> float:
    """A bare 60 may mean 60%, so it is asked for again rather than marked wrong."""
    value = answer_types.number(answer)
    if abs(value) > 1 and "%" not in answer:
        raise ValueError(answer)
    return value


def read_series(settings: DatasetSettings, context: Context) -> DatasetSeries:
    """All rows decide how they are asked and scored, so that a larger sample changes neither."""
    path = resolve_path(context.folder, settings.dataset)
    spool = Spool(checked_rows(settings, context))
    with located(str(path)):
        scorer = settings.named_scorer or scorer_for(_written(spool))
        scale = _scale(spool) if scorer == "number" else "any"
    kinds, values = defaultdict[str, set[type]](set), defaultdict[str, set[Any]](set)
    problems, targets, has_labels = Problems(), Counter[str](), False
    digest = hashlib.sha256(b"shuffled" * bool(settings.shuffle or settings.stop))
    for entry in map(orjson.loads, spool):
        with problems.at(f"{path}, {entry['place']}"):
            target = target_of(entry, scorer, settings)
            if scorer in ("exact", "yes_no", "choice") and len(targets) < _MOST_VALUES_COUNTED:
                targets[answer_types.plain(target) if scorer == "exact" else target] += 1
        stop_if_many(problems, path)
        for name, (value, _) in entry["groups"].items():
            kinds[name].add(type(value))
            if len(values[name]) < _MOST_VALUES_COUNTED:
                values[name].add(value)
        has_labels |= bool(entry.get("labelled"))
        digest.update(orjson.dumps(entry | {"place": None}))
    problems.raise_if_any()
    if settings.human_label and not has_labels:
        raise InputError(f"{path}: no row has the label {settings.human_label!r}. Check its name.")
    has_majority = 0 < len(targets) < min(_MOST_VALUES_COUNTED, len(spool))
    sample = Spool(_sample(spool, settings, context.seed))
    if not len(sample):
        raise InputError(f"{path}: no row is in the {settings.split} split. Add rows or clusters.")
    for name in settings.by:
        with located(f"{path}, field {name!r}"):
            check_one_spelling(sorted(value for value in values[name] if isinstance(value, str)))
    return DatasetSeries(
        sample,
        settings,
        context.templates,
        digest.hexdigest(),
        scorer,
        scale,
        {name: common_type(found) or str for name, found in kinds.items()},
        {name: len(found) for name, found in values.items()},
        targets.most_common(1)[0][0] if has_majority else None,
    )


def _sample(spool: Spool, settings: DatasetSettings, seed: int) -> Iterator[bytes]:
    """The rows in the order of a seeded draw for each, so that any start of it is a fair sample."""
    import numpy as np

    order = np.arange(len(spool))
    if settings.shuffle or settings.stop:
        draws = iter(Random(f"{seed}/dataset").random, None)
        order = np.fromiter(draws, float, len(spool)).argsort(kind="stable")
    entries = (orjson.loads(spool[int(index)]) for index in order)

    def is_kept(entry: Row) -> bool:
        """Rows of one cluster, or else with one prompt, are never on both sides."""
        unit = entry["groups"][settings.cluster][0] if settings.cluster else entry["prompt"]
        return side_of(as_text(unit)) == settings.split

    for entry in islice(filter(is_kept, entries) if settings.split else entries, settings.cases):
        del entry["place"]  # it changes with how the file was saved
        yield orjson.dumps(entry)


def _written(spool: Spool) -> Iterator[Written]:
    return (Written(*orjson.loads(line)["written"]) for line in spool)


def _scale(spool: Spool) -> Scale:
    examples = {
        "percentage" if "%" in one.text else "large" if abs(one.number) > 1 else "small": one.text
        for one in _written(spool)
        if one.number is not None
    }
    if {"percentage", "large"} <= examples.keys():
        raise InputError(
            f"one target is {examples['percentage']} and another {examples['large']}, so a reply "
            "with a % sign has no one meaning. Write all targets as percentages, or none."
        )
    return "any" if "large" in examples else "fractions" if "small" in examples else "percentages"

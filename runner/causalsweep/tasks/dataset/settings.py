"""A dataset's table, a row's options and target, the scorer that fits, and how it reads answers."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from string import ascii_uppercase
from typing import Annotated, Any, Literal, NamedTuple, Self

import orjson
from pydantic import Field, field_validator, model_validator

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.manifest.base import Axis, Count, Label, Split, SplitSettings
from causalsweep.task_api import answer_types
from causalsweep.task_api.answer_types import YES_NO, plain
from causalsweep.task_api.layout import Row
from causalsweep.task_api.records import Cell
from causalsweep.task_api.user_code import file_of

SCORERS = ("exact", "yes_no", "choice", "number", "set", "judge")

Scale = Literal["percentages", "fractions", "any"]
"""What all numeric targets are, which decides whether a reply of 25% means 0.25."""

_WANTED = {
    "exact": "text or a number",
    "yes_no": "yes, no, true, false, 1 or 0",
    "choice": "an option's letter or text. See `choices`, and `first_choice` for positions",
    "number": 'a number. To compare targets as text, set scorer = "exact"',
    "set": "a list, such as [] or a, b",
}
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_LETTER = re.compile(r"[A-J]|\([A-Z]\)")


class DatasetSettings(SplitSettings):
    split: Split | None = None
    """Only the rows for training or for testing, which share no cluster or prompt."""
    dataset: str
    """A `.jsonl`, `.json`, `.csv`, `.tsv`, `.parquet` or `.xlsx` file. Text may be gzipped."""
    rows: str = ""
    """The key of the list of rows, in a JSON file that is one object."""
    columns: Axis[Label] = ()
    """The names of the columns, for a table with no header."""
    prompt: str | None = None
    """The question, as a Jinja template over a row's fields."""
    template: str | None = None
    """A file that holds the prompt."""
    target: Label
    """The field with the right answer, or a Jinja expression that gives it."""
    scorer: Label | None = None
    """A scorer's name, or `"file.py:function"`. Unset means the one that fits the targets."""
    choices: Label | tuple[Label, ...] | None = None
    """The field or expression that lists a row's options, or the options of every row."""
    first_choice: Literal[0, 1] | None = None
    """The number of the first option, if targets are positions."""
    tolerance: Annotated[float, Field(ge=0)] = 0
    """How far from the target a number may be."""
    judge: Label | None = None
    """The name of the model that compares each answer with the target."""
    rubric: str = ""
    """What the judge counts as right, in place of "it says what the target says"."""
    labelled_answer: Label | None = None
    """A field with an answer that a person has marked. The judge is tested on it."""
    human_label: Label | None = None
    """The field with that mark: yes or no. Rows where it is empty are left out of the test."""
    by: Axis[Label] = ()
    """Fields to break the scores down by."""
    cluster: Label | None = None
    """A field whose rows are not independent, such as questions on one story."""
    cases: Count | None = None
    """The size of a seeded sample of the rows. Unset means all rows."""
    shuffle: bool = True
    """`false` asks the rows in the file's order, so that `cases` takes the first ones."""

    @property
    def named_scorer(self) -> str | None:
        """The scorer that the settings name, or that one of their keys needs."""
        if self.choices or self.first_choice is not None:
            return "choice"
        return self.scorer or ("judge" if self.judge else "number" if self.tolerance else None)

    @property
    def shared_options(self) -> dict[str, str]:
        """The options of rows that list none of their own."""
        return dict.fromkeys(self.choices or ascii_uppercase, "")

    @field_validator("scorer")
    @classmethod
    def _is_known(cls, scorer: str | None) -> str | None:
        if scorer is None or file_of(scorer):
            return scorer
        if scorer.lower() not in SCORERS:
            raise ValueError(
                f'give a scorer or "file.py:function". {did_you_mean(scorer, SCORERS)}'
            )
        return scorer.lower()

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.prompt is None) == (self.template is None):
            raise ValueError('give either prompt = "{{ FIELD }}" or template = "FILE"')
        if self.scorer not in (None, self.named_scorer):
            raise ValueError('`choices` and `first_choice` need scorer = "choice"')
        if self.tolerance and self.named_scorer != "number":
            raise ValueError('`tolerance` needs scorer = "number"')
        if self.named_scorer == "judge" and not self.judge:
            raise ValueError('give the name of one of the models, as in judge = "referee"')
        if self.named_scorer != "judge" and (self.judge or self.rubric or self.human_label):
            raise ValueError('`judge`, `rubric` and `human_label` need scorer = "judge"')
        if (self.human_label is None) != (self.labelled_answer is None):
            raise ValueError(
                "give both `labelled_answer`, the field with an answer that a person has marked, "
                "and `human_label`, the field with that mark"
            )
        return self


class Written(NamedTuple):
    """A target before the scorer is known."""

    value: Any
    number: float | None
    """Its value as a number. Only the table that it came from knows the decimal mark."""

    @property
    def text(self) -> str:
        return " ".join(as_text(self.value).split())


def _written(entry: Row) -> Written:
    return Written(*entry["written"])


def whole_if_it_is(value: Any) -> Any:
    """A column of whole numbers with gaps is often saved as floats."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return str(value)
    return orjson.dumps(whole_if_it_is(value), str).decode()


def literal(text: str) -> Any:
    """The value of JSON, or of a list of texts as pandas writes it to a CSV file. Else None."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    if re.fullmatch(rf"\[\s*(?:{_QUOTED}(?:\s*,)?\s*)+\]", text):  # NumPy prints no commas
        with suppress(SyntaxError):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return None


def options_and_target(listed: Any, target: Any) -> tuple[dict[str, str], Any]:
    """A row's options by their labels. A target that scores each option becomes the best one."""
    if isinstance(listed, str):
        listed = literal(str(listed))
    # As in BIG-bench, the options may be the keys of their scores, which must not be shown.
    if _are_scores(listed) and (listed == target or max(map(len, listed)) > 1):
        listed = list(listed)
    if isinstance(listed, dict):
        listed = {label: text for label, text in listed.items() if text is not None}
    elif isinstance(listed, list) and len(listed) <= len(ascii_uppercase):
        listed = dict(zip(ascii_uppercase, listed, strict=False))
    if (
        not isinstance(listed, dict)
        or len(listed) < 2
        or any(isinstance(text, list | dict) for text in listed.values())
    ):
        raise InputError('give the options as a list of 2 to 26 texts, such as ["up", "down"].')
    options = {label: as_text(text) for label, text in listed.items()}
    if _are_scores(target):
        top = max(target.values())
        best = [f"{label}. {text}" for label, text in options.items() if target.get(text) == top]
        if len(best) != 1:
            raise InputError(f"{len(best)} options have the top score. Keep one right option.")
        target = best[0]
    return options, target


def _are_scores(value: Any) -> bool:
    scores = value.values() if isinstance(value, dict) else ()
    return bool(scores) and all(isinstance(s, int | float) and 0 <= s <= 1 for s in scores)


def as_written(value: Any, settings: DatasetSettings) -> tuple[Any, float | None]:
    """The parts of a `Written`, as JSON can carry them."""
    number = None
    if settings.named_scorer in (None, "number") and not isinstance(value, list | dict):
        if isinstance(value, Cell) and not value.lstrip("-").isdigit():
            number = value.number()
        with suppress(ValueError):
            number = answer_types.number(as_text(value)) if number is None else number
    return value, number


def scorer_for(entries: Iterable[Row]) -> str:
    """The scorer of the kind that every target has, or that of numbers if most are numbers."""
    kinds: Counter[str] = Counter()
    numbers: set[float | None] = set()
    for target in map(_written, entries):
        kinds[_kind(target)] += 1
        if len(numbers) < 3:
            numbers.add(target.number)
    if numbers == {0, 1}:
        raise InputError(
            "every target is 0 or 1, which may be no and yes, positions or numbers. "
            'Set scorer = "yes_no" or "number", or give `choices` and `first_choice`.'
        )
    if "code" in kinds:  # such as 007
        return "exact"
    if len(kinds) == 1:
        return min(kinds)
    # Comparing as text would mark 0.50 wrong against 0.5, so the odd rows are reported instead.
    return "number" if 2 * kinds["number"] > kinds.total() else "exact"


def _kind(target: Written) -> str:
    text = target.text
    if target.number is not None:
        return "code" if re.fullmatch(r"0\d+", text) else "number"
    if text.startswith("[") and isinstance(literal(text), list):
        return "set"
    return "yes_no" if plain(text) in YES_NO else "choice" if _LETTER.fullmatch(text) else "exact"


def target_of(entry: Row, scorer: str, settings: DatasetSettings) -> Any:
    """A checked row's target, in the form that answers are compared with."""
    written, options = _written(entry), entry["options"] or settings.shared_options
    try:
        if written.value is None or not written.text:
            raise ValueError
        return _read(written, options, scorer, settings.first_choice)
    except InputError:
        raise
    except (ValueError, ArithmeticError, LookupError):
        raise InputError(
            f"the target {settings.target!r} is {orjson.dumps(written.value).decode():.60}, but "
            f"should be {_WANTED.get(scorer, 'filled in')}."
        ) from None


def _read(written: Written, options: dict[str, str], scorer: str, first: int | None) -> Any:
    text = written.text
    numeral = text.removesuffix(".0")  # as a column of floats is saved in a CSV file
    match scorer:
        case "yes_no":
            return {"1": "yes", "0": "no"}.get(numeral) or YES_NO[plain(text)]
        case "choice" if first is not None:
            return dict(enumerate(options, first))[int(numeral)]
        case "choice":
            return _option(options, text)
        case "number" if written.number is not None:
            return written.number
        case "set":
            listed = literal(text)
            return answer_types.members(as_text(listed) if isinstance(listed, list) else text)
        case "exact" if not isinstance(written.value, list | dict):
            return text
        case "number" | "exact":
            raise ValueError
    return written.value


def _option(options: dict[str, str], target: str) -> str:
    """Options may be variables named A, B and C, in another order than their letters."""
    for label, text in options.items():
        if target.split() == f"{label}. {text}".split():
            return label
    label = answer_types.choice(options, target)
    named = [key for key, text in options.items() if text and plain(text) == plain(target)]
    if named and label not in named:
        raise InputError(
            f"the target {target!r} is one option's letter and another's text. Give both, as "
            f'"{label}. {options[label]}" or "{named[0]}. {options[named[0]]}", or give positions '
            "and `first_choice`."
        )
    return label


def scale_of(entries: Iterable[Row]) -> Scale:
    examples = {
        "percentage" if "%" in one.text else "large" if abs(one.number) > 1 else "small": one.text
        for one in map(_written, entries)
        if one.number is not None
    }
    if {"percentage", "large"} <= examples.keys():
        raise InputError(
            f"one target is {examples['percentage']} and another {examples['large']}, so a reply "
            "with a % sign has no one meaning. Write all targets as percentages, or none."
        )
    return "any" if "large" in examples else "fractions" if "small" in examples else "percentages"


def answering(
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

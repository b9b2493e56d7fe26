"""A `[tasks.NAME]` table that has a `dataset` key."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from causalsweep.core.errors import did_you_mean
from causalsweep.manifest.base import Axis, Count, Label, SplitSettings
from causalsweep.task_api.user_code import file_of

SCORERS = ("exact", "yes_no", "choice", "number", "set", "judge")


class DatasetSettings(SplitSettings):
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

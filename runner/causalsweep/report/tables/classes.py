"""Tables for answers that are classes, and for a judge's verdicts against human labels."""

from collections.abc import Iterator

import polars as pl

from causalsweep.stats.scores import estimate, on_shared_cases
from causalsweep.task_api.exhibits import (
    ARM,
    BRACKETS,
    IS_MODEL,
    Finding,
    Table,
    share_of,
    with_interval,
)
from causalsweep.task_api.task_results import TaskResults

_TRUTH, _SAID, _RIGHT = pl.col("truth"), pl.col("predicted"), pl.col("correct")
_NO_ANSWER = "A trial with no answer lowers its class's recall, and no class's precision."


def class_tables(task: TaskResults) -> Iterator[Table]:
    if not task.layout.has_classes:
        return
    trials = on_shared_cases(task.layout, task.plus("truth", "predicted")).drop_nulls("correct")
    trials = trials.with_columns(_TRUTH.cast(str), _SAID.cast(str))
    if trials.is_empty():
        return
    by_class = _by_class(trials)
    note = (
        f"{_NO_ANSWER} Brackets hold 95% intervals; n counts the trials with the class as target."
    )
    yield task.table("classes", "precision, recall and F1 by class", by_class, note)
    note = f"The mean of the classes' recalls. {BRACKETS}"
    yield task.table("balanced", "balanced accuracy", _balanced(trials, by_class), note)
    classes = sorted({*trials["truth"], *trials["predicted"].drop_nulls()})
    counts = {f"answered {name}": (name == _SAID).sum() for name in classes}
    confusion = trials.group_by(*ARM, "truth").agg(**counts, unanswered=_SAID.null_count())
    note = "The number of trials with each target and each answer."
    yield task.table("confusion", "confusion table", confusion.sort(*ARM, "truth"), note)


def _by_class(trials: pl.DataFrame) -> pl.DataFrame:
    """A trial counts once for its target and once for its answer. F1 is the mean over both."""
    as_target = trials.with_columns(_TRUTH.alias("class"), recall=_RIGHT)
    as_answer = trials.drop_nulls("predicted").with_columns(_SAID.alias("class"), precision=_RIGHT)
    both, by = pl.concat([as_target, as_answer], how="diagonal"), [*ARM, "class"]
    scores = estimate(both, by, ["recall"], shares=[pl.col("precision"), _RIGHT.alias("f1")])
    names = (end for name in ("precision", "recall", "f1") for end in with_interval(name))
    return scores.select(*by, "n", *names)


def _balanced(trials: pl.DataFrame, by_class: pl.DataFrame) -> pl.DataFrame:
    """The interval of the weighted mean allows for clusters, but is too narrow if a class is rare.

    So it is widened to that from squaring and adding the recalls' own margins (Newcombe, 1998).
    """
    name, low, high = with_interval("balanced_accuracy")
    weight = pl.len().over(ARM) / _TRUTH.n_unique().over(ARM) / pl.len().over(*ARM, "truth")
    means = estimate(trials.with_columns(w=weight), ARM, [_RIGHT.alias(name)], weight="w")
    recall, recalls = pl.col("recall"), by_class.drop_nulls("recall").group_by(ARM)
    below, above = (
        ((pl.col(end).fill_null(bound) - recall) ** 2).sum().sqrt() / pl.len()
        for end, bound in (("recall_low", 0), ("recall_high", 1))
    )
    margins = recalls.agg(pl.sum("n"), below=below, above=above)
    return (
        means.drop("n")
        .join(margins, ARM, maintain_order="left")
        .select(
            *ARM,
            "n",
            name,
            pl.col(low).clip(upper_bound=pl.col(name) - pl.col("below")),
            pl.col(high).clip(lower_bound=pl.col(name) + pl.col("above")),
            "no_interval",
        )
    )


def judge_agreement(task: TaskResults) -> Iterator[Table | Finding]:
    """Each labelled answer counts once, however many trials its case has."""
    if not task.layout.judge or "human_label" not in task.layout.columns:
        return
    human, judge = pl.col("human_label"), pl.col("judge_label")
    rows = task.plus("human_label", "judge_label").filter(IS_MODEL, judge.is_not_null())
    rows = rows.unique("case").with_columns(judge=pl.lit(task.layout.judge))
    if rows.is_empty():
        return
    agrees = human == judge
    by_chance = human.mean() * judge.mean() + (1 - human.mean()) * (1 - judge.mean())
    more = rows.select(
        kappa=(agrees.mean() - by_chance) / (1 - by_chance),
        wrongly_accepted=(judge & ~human).sum(),
        wrongly_rejected=(human & ~judge).sum(),
    )
    frame = estimate(rows, ["judge"], [agrees.alias("agrees")]).hstack(more)
    note = "Brackets hold a 95% interval; n counts the answers that a person has labelled."
    yield task.table("judge", "the judge against human labels", frame, note, leading=True)
    agreed = share_of(frame.row(0, named=True), "agrees")
    yield Finding(f"The judge agrees with the human labels on {agreed} of {rows.height:,} answers.")

"""Runs set against each other, on the cases that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import comb, inf

import polars as pl

from causalsweep.core.errors import InputError
from causalsweep.core.text import count
from causalsweep.report.exported import Export, layouts_of, scoring_of
from causalsweep.report.tables import breakdown
from causalsweep.report.tables.build import main_columns, with_stopping
from causalsweep.report.tables.cost import LATENCY, total
from causalsweep.report.tables.differences import PAIRED
from causalsweep.stats.paired import Arms, Labels, line_up, with_tests
from causalsweep.stats.scores import estimate, on_shared_cases, scores_by, scoring_note
from causalsweep.task_api.catalog import task_tables
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, tidy, with_interval
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import best_first, compact, rank_keys

_ARM = ("run", *ARM)
_USAGE = {
    "usd_per_trial": pl.col("cost_usd"),
    "tokens_per_trial": pl.col("input_tokens") + pl.col("output_tokens"),
    "seconds_per_trial": LATENCY,
}
_FRESH = "Set `cache_tag` to buy fresh replies."
_SHARING = "Runs share cases when they have the same task, seed and settings of its cases."
_FAMILY = "A family is the rows of one run and model."
_COSTS = (
    "Means per trial on the cases that both met, from the original calls. The change is the mean "
    "less that of versus, with its 95% interval. What is unknown has no row."
)
_RANKING = (
    "The difference is from the first arm. Brackets hold 95% intervals. The first was chosen on "
    "these cases, so p adjusted is p times the number of pairs of arms."
)


def compare(runs: Sequence[Export]) -> list[Table]:
    """For each task that two or more runs have: scores, differences, costs and a ranking."""
    if len(runs) < 2:
        raise InputError("There is nothing to compare one run with. Name two runs or more.")
    named = dict(zip(_names(runs), runs, strict=True))
    tasks: dict[str, dict[str, Layout]] = {}
    for name, run in named.items():
        for layout in layouts_of(run):
            tasks.setdefault(layout.name, {})[name] = layout
    made = (table for layouts in tasks.values() for table in _compare_task(layouts, named))
    if not (tables := [table for table in made if not table.frame.is_empty()]):
        raise InputError(f"The runs {', '.join(named)} share no scored case. {_SHARING}")
    compared = {table.task.name for table in tables if table.task}
    if left := [name for name in tasks if name not in compared]:
        title = "Not compared: the runs share no scored case"
        tables.append(Table("not_compared", title, pl.DataFrame({"task": left}), _SHARING))
    return tables


def warnings_in(tables: Sequence[Table]) -> list[str]:
    """What the notes say of shared replies, once for each task, for output that has no notes."""
    notes = ((table.task.title, table.note) for table in tables if table.task)
    said = (
        f"{title}: {note.partition(_FRESH)[0]}{_FRESH}" for title, note in notes if _FRESH in note
    )
    return list(dict.fromkeys(said))


def _names(runs: Sequence[Export]) -> list[str]:
    """The plainest labels that tell the runs apart."""
    for names in ([run.folder.resolve().name for run in runs], [str(run.folder) for run in runs]):
        if len(set(names)) == len(runs):
            return names
    return [f"{run.folder} ({position})" for position, run in enumerate(runs, 1)]


def _compare_task(layouts: dict[str, Layout], runs: dict[str, Export]) -> Iterator[Table]:
    """`layouts` has the task as each run declared it. They are compared on what all have."""
    first, *_ = every = layouts.values()
    if not (metrics := [m for m in first.metrics if all(m.column in one.scores for one in every)]):
        return
    axes = [a for a in first.axes if all(a.column in one.conditions for one in every)]
    layout = replace(first, metrics=metrics, axes=axes)
    parts = (
        _with_usage(runs[name], replace(layout, cluster=own.cluster))
        .with_columns(run=pl.lit(name, pl.Enum(list(layouts))))
        .drop_nulls(layout.headline.column)
        for name, own in layouts.items()
    )
    rows = pl.concat(parts, how="diagonal")
    if "cluster" in rows.collect_schema():  # which must be the same in each run, to pair a case
        known = pl.when(pl.col("cluster") != pl.col("case_id")).then("cluster")
        rows = rows.with_columns(cluster=pl.coalesce(known.max().over("case_id"), "case_id"))
    trials = with_stopping(compact(rows, layout), layout, runs.values())
    models = trials.filter(IS_MODEL)
    present = models["run"].unique().sort()
    if len(present) < 2:
        return
    tables = [task_tables(runs[name].provenance["manifest"])[layout.name] for name in present]
    same = _same_replies([runs[name] for name in present], layout)
    if searches := list(filter(breakdown.is_search, tables)):
        yield from _by_breakdown(layout, models, searches[0].get("level"), same)
        return
    # A label on which the runs never agree, such as the level, is what they are compared on.
    matched: list[str] = []
    for label in layout.conditions:
        if not _shared(models, ["case_id", *matched, label]).is_empty():
            matched.append(label)
    questions = _shared(models, ["case_id", *matched])
    if questions.is_empty():
        return
    baselines = trials.filter(~IS_MODEL, run=present[0])
    trials = pl.concat([models, baselines]).join(
        questions, questions.columns, "semi", nulls_equal=True, maintain_order="left"
    )

    title = f"{layout.title} on {count(questions['case_id'].n_unique(), 'shared case')}"
    caveats = ""
    if unmatched := [label for label in layout.conditions if label not in matched]:
        caveats += f" The runs differ in {', '.join(unmatched)}."
    settings = [scoring_of(runs[name], layout) for name in present]
    if other := [key for key, own in settings[0].items() if any(s[key] != own for s in settings)]:
        caveats += f" The runs were scored with different settings of {', '.join(other)}."
    # Runs may number a case differently, so its copies are paired in the order of their numbers.
    copy = pl.col("case").rank("dense").over("run", "case_id", *matched)
    trials = trials.with_columns(case=copy, repeat=0)
    paired = replace(layout, axes=[axis for axis in axes if axis.column in matched])
    shared = on_shared_cases(paired, trials, arm=_ARM)
    leading = [metric.column for metric in layout.leading]
    scores = estimate(shared, _ARM, leading, unit=layout.unit, bounds=layout.bounds)
    models = trials.filter(IS_MODEL)
    arms = line_up(models, _ARM, matched, layout.compared, layout.spans)
    gaps = with_tests(_contrasts(arms), layout.unit, ["run", "model"])
    gaps, family = gaps.select(pl.exclude("^cases_for_.*$")), f"{PAIRED} {_FAMILY}"
    for suffix, words, frame, note in (
        ("runs", "scores", scores, scoring_note(layout, scores) + caveats),
        ("run_differences", "differences", gaps, family + caveats),
        ("run_costs", "cost and latency", _costs(models, matched, layout.unit), _COSTS),
        ("run_ranking", "ranking", _ranking(paired, models), _RANKING + caveats),
    ):
        name = f"{layout.name}_{suffix}"
        yield Table(name, f"{title}: {words}", tidy(frame), same + note, layout)


def _by_breakdown(
    layout: Layout, trials: pl.DataFrame, level: object, same: str
) -> Iterator[Table]:
    """A search's arms met different sizes, so each is measured on its own trials."""
    if not (found := breakdown.breakdowns(layout, trials, level, _ARM)):
        return
    scores = scores_by(layout, trials, arm=_ARM)
    ranked, scores = breakdown.by_breakdown(layout, scores, found, _ARM)
    size = with_interval(ranked.headline.column)
    rank = (-pl.col(size[0])).rank("min").alias("rank")
    scores = best_first(scores, ranked).select(rank, *_ARM, "n", *size)
    note = f"{same}All arms are at the first search's level. Brackets hold 95% intervals."
    ratios = breakdown.ratio_rows(found)
    for suffix, title, frame, said in (
        ("ranking", "ranking by breakdown size", scores, note),
        ("ratios", "ratios of breakdown sizes", ratios, same + breakdown.RATIOS),
    ):
        name = f"{layout.name}_run_{suffix}"
        yield Table(name, f"{layout.title}: {title}", tidy(frame), said, ranked)


def _ranking(layout: Layout, trials: pl.DataFrame) -> pl.DataFrame:
    """Every arm of every run from the best down, each tested against the first."""
    score, shared = layout.headline.column, on_shared_cases(layout, trials, arm=_ARM)
    ranked = tidy(best_first(scores_by(layout, trials, arm=_ARM), layout))
    rank = pl.struct(key.alias(str(n)) for n, key in enumerate(rank_keys(layout))).rank("min")
    ranked = ranked.select(rank.alias("rank"), *_ARM, "n", "cases", *with_interval(score))
    arms = line_up(shared, _ARM, layout.conditions, [score], layout.spans)
    best, *rest = map(arms.labels.index, ranked.select(_ARM).to_dicts())
    gaps = (arms.labels[arm] | arms.contrast(score, arm, {best: 1}) for arm in rest)
    if (tested := with_tests(gaps, layout.unit)).is_empty():
        return ranked
    adjusted = (pl.col("p") * comb(ranked.height, 2)).clip(0, 1)
    tested = tested.select(*_ARM, "metric", *with_interval("difference"), "p", p_adjusted=adjusted)
    ranked = ranked.join(tested, _ARM, "left", maintain_order="left")
    return ranked.with_columns(metric=pl.lit(score))


def _with_usage(run: Export, layout: Layout) -> pl.LazyFrame:
    sums = (total(amount).alias(name) for name, amount in _USAGE.items())
    usage = run.scan("calls").filter(task=layout.name).group_by("trial").agg(sums)
    return main_columns(run, layout).join(usage, "trial", "left", maintain_order="left")


def _costs(trials: pl.DataFrame, matched: Sequence[str], unit: str) -> pl.DataFrame:
    """A row for each pair of arms and each amount that both know."""
    arms = line_up(trials, _ARM, matched, list(_USAGE), dict.fromkeys(_USAGE, inf))
    found = with_tests(_contrasts(arms), unit, ["run", "model"])
    if found.is_empty():
        return found
    change = dict(zip(with_interval("difference"), with_interval("change_amount"), strict=True))
    names = {"score": "mean_amount", "versus_score": "versus_amount", **change}
    kept = [*_ARM, "versus", "metric", "cases", *names, "p", "p_holm", "test", "no_interval"]
    return found.select(kept).rename(names)


def _same_replies(runs: Sequence[Export], layout: Layout) -> str:
    keys = (run.scan("calls").filter(task=layout.name).select("key").drop_nulls() for run in runs)
    uses = pl.concat(run.select(pl.col("key").hash()).unique() for run in keys).collect()["key"]
    if not (shared := uses.filter(uses.is_duplicated()).n_unique()):
        return ""
    return (
        f"The runs rest on the same stored replies for {shared:,} of their {uses.n_unique():,} "
        f"requests, which therefore can't differ. {_FRESH} "
    )


def _shared(trials: pl.DataFrame, labels: list[str]) -> pl.DataFrame:
    """The values of `labels` that every run has."""
    runs = trials.group_by(labels).agg(pl.col("run").n_unique())
    return runs.filter(run=trials["run"].n_unique()).drop("run")


def _contrasts(arms: Arms) -> Iterator[Labels]:
    by_run: dict[str, list[int]] = {}
    for arm, labels in enumerate(arms.labels):
        by_run.setdefault(labels["run"], []).append(arm)
    for ours, theirs in combinations(by_run.values(), 2):
        pairs = {(arm, other) for arm in ours for other in _likest(arms, arm, theirs)}
        pairs |= {(arm, other) for other in theirs for arm in _likest(arms, other, ours)}
        for arm, other in sorted(pairs):
            labels, rival = arms.labels[arm], arms.labels[other]
            versus = " / ".join(rival[name] for name in _ARM if rival[name] != labels[name])
            for metric in arms.scores:
                yield labels | {"versus": versus} | arms.contrast(metric, arm, {other: 1})


def _likest(arms: Arms, arm: int, others: list[int]) -> list[int]:
    """Those with the same model and strategy; or else with one of the two; or else all."""
    alike = {o: sum(arms.labels[o][name] == arms.labels[arm][name] for name in ARM) for o in others}
    return [other for other in others if alike[other] == max(alike.values())]

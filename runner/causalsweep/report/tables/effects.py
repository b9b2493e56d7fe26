"""The main effect of each factor: varied settings, tags, strategies and a task's paired axes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from causalsweep.manifest.models import as_written, in_labels
from causalsweep.report.tables.differences import TESTS, lined_up, trials_for
from causalsweep.stats.intervals import ALPHA
from causalsweep.stats.paired import Arms, Labels, known_mean, with_tests
from causalsweep.task_api.exhibits import ARM, Table
from causalsweep.task_api.task_results import TaskResults, of_models

Levels = Mapping[str, Any]
"""An arm's level of each factor that it has."""
Strata = dict[tuple[Any, ...], tuple[list[int], list[int]]]
"""The two sides of a factor, among the arms that agree on the held ones."""

_KEY = ["factor", "level", "versus", "metric"]
_NOTE = (
    "Each difference is a level's score minus that of the factor's first level, on the same cases "
    "and with the other factors held equal, averaged over them. Interacts with names the factors "
    "that the effect depends on by more than chance explains. A family is one factor's levels. "
    f"{TESTS}"
)


def _match(
    design: Mapping[int, Levels], factor: str, level: Any, versus: Any, others: Sequence[str]
) -> tuple[list[str], Strata]:
    """Holds each of `others` in turn, unless that would leave nothing to compare.

    So a factor that always changes together with `factor` is not held.
    """

    def holding(*held: str) -> Strata:
        strata: Strata = {}
        for arm, levels in design.items():
            if factor in levels and levels[factor] in (level, versus):
                sides = strata.setdefault(tuple(map(levels.get, held)), ([], []))
                sides[levels[factor] == versus].append(arm)
        return {key: sides for key, sides in strata.items() if all(sides)}

    held: list[str] = []
    for other in others:
        if other != factor and holding(*held, other):
            held.append(other)
    return held, holding(*held)


class _Effect:
    """A factor's paired effect, pooled over the `held` factors, and its interactions with them."""

    def __init__(self, arms: Arms, metric: str, held: Sequence[str], strata: Strata) -> None:
        score, sides = arms.scores[metric], strata.values()
        both = np.array([[known_mean(score[side[i]]) for side in sides] for i in (0, 1)])
        self._ours, self._theirs = np.where(np.isnan(both).any(axis=0), np.nan, both)
        self._arms, self._metric, self._held, self._strata = arms, metric, held, strata

    def pooled(self, where: Sequence[bool] | None = None) -> Labels:
        """The contrast over all strata, or over those chosen."""
        chosen = slice(None) if where is None else np.array(where)
        ours, theirs = known_mean(self._ours[chosen]), known_mean(self._theirs[chosen])
        return self._arms.difference(self._metric, ours, theirs)

    def splits(self) -> Iterator[tuple[str, dict[Any, list[bool]]]]:
        """Each held factor that varies, with the strata at each of its levels."""
        for position, other in enumerate(self._held):
            levels = [key[position] for key in self._strata]
            if len(distinct := dict.fromkeys(levels)) > 1:
                yield other, {one: [level == one for level in levels] for one in distinct}

    def interaction(self, where: Sequence[bool]) -> Labels:
        """The effect in the chosen strata against that in the others."""
        gaps, chosen = self._ours - self._theirs, np.array(where)
        here, elsewhere = known_mean(gaps[chosen]), known_mean(gaps[~chosen])
        return self._arms.difference(self._metric, here, elsewhere, spans=2)


def effect_tables(task: TaskResults) -> Iterator[Table]:
    layout, note = task.layout, _NOTE
    axes = [axis.column for axis in layout.axes if axis.paired]
    usual = lined_up(layout, of_models(task.frame), axes)
    design, factors, held = _design(usual, task.models, axes)
    effects = {}
    for factor in factors:
        trials, more = trials_for(task, factor)
        arms = usual if trials is task.frame else lined_up(layout, of_models(trials), axes)
        note += more
        means = arms.means(layout.headline.column)
        scored = {arm: levels for arm, levels in design.items() if not np.isnan(means[arm])}
        levels = _levels(scored, factor)
        for level in levels[1:]:
            found = _match(scored, factor, level, levels[0], held)
            for metric in layout.compared:
                effects[factor, level, levels[0], metric] = _Effect(arms, metric, *found)
    pooled = (_named(key) | effect.pooled() for key, effect in effects.items())
    if (main := with_tests(pooled, layout.unit, ["factor"])).is_empty():
        return
    flagged = _interactions(effects, layout.unit)
    names = [", ".join(flagged.get(key, ())) or None for key in main.select(_KEY).rows()]
    main = main.select(pl.exclude("^cases_for_.*$"))
    main.insert_column(main.get_column_index("test"), pl.Series("interacts_with", names, pl.String))
    yield task.table(
        "effects", "the effect of each factor", main, note, leading=factors != ["strategy"]
    )
    parts = (
        _named(key) | {"other_factor": other, "at": at} | effects[key].pooled(where)
        for key, others in flagged.items()
        for other, strata in effects[key].splits()
        if other in others
        for at, where in strata.items()
    )
    simple = with_tests(parts, layout.unit, ["factor", "level", "other_factor"])
    title = "effects at each level of a factor that they depend on"
    yield task.table("interactions", title, simple.select(pl.exclude("^cases_.*$")), TESTS)


def _design(
    arms: Arms, models: Sequence[Mapping[str, Any]], axes: Sequence[str]
) -> tuple[dict[int, Levels], list[str], list[str]]:
    """Each arm's levels, the factors that get an effect, and the order in which they are held."""
    varied = varied_levels(models)
    taken = {*ARM, *axes, *varied}
    tags = {tag: f"tag {tag}" if tag in taken else tag for model in models for tag in model["tags"]}
    of_model = {
        model["name"]: {
            **{tags[tag]: as_written(value) for tag, value in model["tags"].items()},
            **{key: varied[key][model["name"]] for key in model.get("varied", ())},
            "model": model.get("base", model["name"]),
        }
        for model in models
    }
    design: dict[int, Levels] = {
        arm: {name: as_written(value) for name, value in labels.items()}
        | of_model.get(labels["model"], {})
        for arm, labels in enumerate(arms.labels)
    }
    held = ["strategy", *axes, *varied, "model", *tags.values()]
    factors = [*varied, *tags.values(), "strategy", *axes]
    return design, [factor for factor in factors if len(_levels(design, factor)) > 1], held


def varied_levels(models: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, str]]:
    """For each key of a `vary` table, the level of each model that has it.

    That is its value as the models' labels have it, or whole if `#2` would mean two things.
    """
    found = {}
    for key in dict.fromkeys(key for model in models for key in model.get("varied", ())):
        values, tables = {}, dict[str, dict[str, None]]()
        for model in (model for model in models if key in model.get("varied", ())):
            values[model["name"]] = value = as_written(model["varied"][key])
            tables.setdefault(model.get("base", model["name"]), {})[value] = None
        pairs = {p for own in tables.values() for p in zip(own, in_labels(list(own)), strict=True)}
        names = dict(pairs)
        is_clear = key != "id" and len(pairs) == len(names) == len(set(names.values()))
        found[key] = {name: names[value] for name, value in values.items()} if is_clear else values
    return found


def _levels(design: dict[int, Levels], factor: str) -> list[str]:
    return list(dict.fromkeys(levels[factor] for levels in design.values() if factor in levels))


def _named(key: tuple[Any, ...]) -> Labels:
    return dict(zip(_KEY, key, strict=True))


def _interactions(effects: dict[Any, _Effect], unit: str) -> dict[Any, list[str]]:
    """For each effect, the factors that it depends on. One factor's tests are one family."""
    contrasts = (
        _named(key) | {"other": other} | effect.interaction(where)
        for key, effect in effects.items()
        for other, levels in effect.splits()
        for where in list(levels.values())[len(levels) == 2 :]  # two levels need one test
    )
    flagged: dict[Any, list[str]] = {}
    if not (tested := with_tests(contrasts, unit, ["factor"])).is_empty():
        found = tested.filter(pl.col("p_holm") < ALPHA).select(*_KEY, "other")
        for *key, other in found.unique(maintain_order=True).rows():
            flagged.setdefault(tuple(key), []).append(other)
    return flagged

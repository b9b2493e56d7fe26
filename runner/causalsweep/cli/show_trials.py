"""Prints a run's trials: a list of them, or one in full."""

import shlex
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causalsweep.cli.terminal import print_json, print_table, say
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.text import count
from causalsweep.report.trial_text import exchange_lines, heading, labels_of, result_lines

if TYPE_CHECKING:
    from causalsweep.report.trials import TrialReader, TrialView
    from causalsweep.task_api.layout import Layout


def list_trials(
    folder: Path,
    trials: "TrialReader",
    wanted: dict[str, str | None],
    wrong: bool,
    most: int | None,
    as_json: bool,
) -> None:
    matching = (
        (layout, row)
        for layout, row in trials.rows()
        if all(value in (None, row[name]) for name, value in wanted.items())
        and (not wrong or _is_wrong(layout, row))
    )
    listed = list(islice(matching, most))
    for name in ("model", "strategy"):
        if not listed and (value := wanted[name]):
            known = {row[name] for _, row in trials.rows()}
            if value not in known:
                raise InputError(f"no trial has the {name} {value!r}. {did_you_mean(value, known)}")
    if as_json:
        print_json([row for _, row in listed])
        return
    layouts = list(dict.fromkeys(layout for layout, _ in listed))
    more, names = next(matching, None) is not None, [*_telling_labels(listed), "status"]
    headlines = {layout.headline.name for layout in layouts}
    print_table(
        f"The first {most} trials (--all lists the rest)" if more else count(len(listed), "trial"),
        [
            *["task"] * (len(layouts) > 1),
            *names,
            headlines.pop() if len(headlines) == 1 else "score",
        ],
        (
            [
                *[layout.name] * (len(layouts) > 1),
                *("–" if row.get(name) is None else str(row[name]) for name in names),
                _score(layout, row),
            ]
            for layout, row in listed
        ),
        f"`causalsweep show {shlex.quote(str(folder))} TRIAL` shows one in full.",
    )


def show_trial(view: "TrialView", as_json: bool) -> None:
    if as_json:
        print_json(asdict(view))
        return
    say(heading(view.task, view.row))
    for exchange in view.exchanges:
        say(*exchange_lines(exchange))
    if more := view.calls - len(view.exchanges):
        say("", f"... and {count(more, 'more call')}; --all shows them.")
    say(*result_lines(view))


def _is_wrong(layout: "Layout", row: dict[str, Any]) -> bool:
    metric = layout.headline
    is_scored = row["status"] != "failed" and row.get(layout.scored_if) is not False
    return is_scored and (metric.best is None or row[metric.column] != metric.best)


def _score(layout: "Layout", row: dict[str, Any]) -> str:
    score = row[layout.headline.column]
    if isinstance(score, bool):
        return "yes" if score else "no"
    return "–" if score is None else layout.headline.shown(score)


def _telling_labels(listed: list[tuple["Layout", dict[str, Any]]]) -> list[str]:
    """The main labels, and any other that tells these rows apart."""
    main = (axis.column for layout, _ in listed for axis in layout.axes if axis.main)
    always = ["trial", "model", "strategy", *main, "case"]
    labels = dict.fromkeys([*always, *(name for _, row in listed for name in labels_of(row))])
    return [
        name
        for name in labels
        if name in always or len({row[name] for _, row in listed if name in row}) > 1
    ]

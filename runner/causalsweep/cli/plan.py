"""`causalsweep plan`"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from causalsweep.cli.terminal import (
    CacheOption,
    JsonOption,
    LimitOption,
    ManifestArgument,
    ResultsOption,
    busy,
    print_json,
    print_table,
    say,
)
from causalsweep.core.text import count, dollars, short


def plan(
    manifest: ManifestArgument,
    limit: LimitOption = None,
    results: ResultsOption = Path("results"),
    cache: CacheOption = Path("cache"),
    as_json: JsonOption = False,
) -> None:
    """Calls, tokens, dollars and hours, with no network."""
    from causalsweep.display import PlainDisplay
    from causalsweep.sweep import commands
    from causalsweep.sweep.running import Options

    work = commands.plan(manifest, Options(results, cache, limit), PlainDisplay())
    with busy("Dry-running every trial"):
        found = commands.on_new_loop(work)
    if as_json:
        print_json(found)
        return
    _print_grid(found)
    models = found["models"]
    guessed = [model["model"] for model in models if not model["measured"]]
    print_table(
        "Calls, and what those that are not cached would take",
        ["model", "trials", "calls", "cached", "tokens in", "tokens out", "cost", "hours"],
        (
            [
                model["model"],
                f"{model['trials']:,}",
                _calls(model),
                f"{model['cached']:,}",
                _span(model["input_tokens"], short),
                _span(model["output_tokens"], short),
                _span(model["usd"], dollars),
                _span(model["hours"], _hours) + (" a wave" if model["batch"] else ""),
            ]
            for model in models
        ),
        f"Reply lengths are a guess for {', '.join(guessed)}. A pilot (run --limit N) narrows it."
        if guessed
        else "Hours leave out rate limits that the manifest does not give.",
    )
    cost = _span(found["usd"], dollars)
    calls = f"{_calls(found)} {'call' if found['most_calls'] == 1 else 'calls'}"
    say(f"In all: {calls}, {found['cached']:,} cached. Cost: {cost}.")
    if (budget := found["budget_usd"]) is not None:
        used = f"The budget is {dollars(budget)}, of which {dollars(found['used_usd'])} is used."
        say(used + _outlook(found, budget - found["used_usd"]))
    if held := found["open_batches_usd"]:
        say(f"Some of those calls are already in open batches, which cost {dollars(held)} at most.")
    say(*found["notices"], "")


def _outlook(found: dict[str, Any], left: float) -> str:
    least = min(filter(None, (model["least_reserved_usd"] for model in found["models"])), default=0)
    if not least:
        return ""
    if least > left:
        return (
            f" No paid call fits: the smallest could cost {dollars(least)}. "
            "Raise budget_usd, or lower max_tokens."
        )
    tight = found["usd"] and found["usd"][1] > left
    return " The run may stop there before it is done." if tight else ""


def _print_grid(found: dict[str, Any]) -> None:
    for task in dict.fromkeys(row["task"] for row in found["grid"]):
        rows = [row for row in found["grid"] if row["task"] == task]
        always = (*found["main_labels"][task], "cases")
        columns = [
            key for key in rows[0] if key in always or any(r[key] != rows[0][key] for r in rows)
        ]
        print_table(
            f"{task}: {', '.join(rows[0]['strategies'])}; {count(found['repeats'], 'repeat')}",
            columns,
            (["–" if row[key] is None else str(row[key]) for key in columns] for row in rows),
        )


def _calls(plan: dict[str, Any]) -> str:
    return _span((plan["calls"], plan["most_calls"]), "{:,}".format)


def _hours(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"


def _span(ends: Sequence[float] | None, write: Callable[[float], str]) -> str:
    return "unknown" if ends is None else "–".join(dict.fromkeys(map(write, ends)))

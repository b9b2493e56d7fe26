"""The trials that a report holds: all of them if they fit, and otherwise a sample."""

import polars as pl

from causalsweep.report.html.clipping import Json, encoded
from causalsweep.report.html.listing import COMMON_FILTERS, Listing, entries
from causalsweep.report.html.trial import MAILED, trial_json
from causalsweep.report.trials import TrialReader

MOST_TRIALS = 2000


def sample_json(listing: Listing, trials: TrialReader, seed: int, room: int) -> bytes:
    """Texts and graphs are listed once and named by their position, since trials share them."""
    kinds = groups(listing, seed)
    drawn = in_turn(kinds)
    counts = kinds.drop("drawn", "first").to_dicts()
    content: Json = {"seed": str(seed), "groups": counts, "trials": [], "shared": []}
    places: dict[str, int] = {}
    room -= len(encoded(content))

    def place(text: str) -> int:
        return places.setdefault(text, len(places))

    for entry in entries(listing, drawn):
        trial = entry | trial_json(trials, entry["trial"], MAILED, place)
        added = list(places)[len(content["shared"]) :]
        room -= len(encoded([trial, *added]))
        if room < 0:
            break
        content["trials"].append(trial)
        content["shared"] += added
    content["trials"].sort(key=lambda trial: trial["trial"])
    return encoded(content)


def groups(listing: Listing, seed: int) -> pl.DataFrame:
    """Each combination of the common filters, its `count` of trials, and those `drawn` from it.

    They are drawn by case, so that groups tend to share their cases and can be set side by side.
    """
    order = pl.col("case_id").hash(seed % 2**64)
    return pl.concat(
        trials.group_by(COMMON_FILTERS)
        .agg(
            count=pl.len(),
            first=pl.col("trial").min(),
            drawn=pl.col("trial").sort_by(order, "trial").head(MOST_TRIALS),
        )
        .with_columns(task=pl.lit(layout.name))
        for layout, trials in listing.items()
    ).sort("first")


def in_turn(groups: pl.DataFrame) -> list[int]:
    """One trial from each group in turn, so that a rare kind of trial is never lost."""
    drawn = groups.select("first", "drawn").explode("drawn")
    turns = drawn.sort(pl.int_range(pl.len()).over("first"), pl.col("drawn").hash())
    return turns["drawn"].head(MOST_TRIALS).to_list()

"""What a driver and a worker exchange, many times a second and always at the driver's call.

The driver calls again only when the last report is on its disk, so each call also tells the worker
that those replies are stored. Rows travel as plain tuples, which pickle several times faster.
"""

from dataclasses import dataclass, field
from typing import Any

from causalsweep.core.events import Tally
from causalsweep.engine.calls.budget import Loss, Reservation

Values = tuple[Any, ...]

SILENCE_S = 60
"""After this long without a word, each side takes the other for lost."""


@dataclass(slots=True)
class Orders:
    share: float = 1.0
    """This worker's part of every limit."""
    started: int | None = None
    """The waiting task that `chunk` is for."""
    chunk: dict[int, list[Values]] = field(default_factory=dict)
    """Trials, by model."""
    finished: list[int] = field(default_factory=list)
    """Tasks whose trials are all back, or that have been cancelled."""
    found: dict[bytes, Values | None] = field(default_factory=dict)
    """Cache rows. None means that this worker is the one to buy the reply."""
    stored_first: dict[bytes, Values] = field(default_factory=dict)
    """Cache rows that another sweep stored before the last report's own. These count."""
    granted: list[int] = field(default_factory=list)
    halt: str | None = None
    """Why to send no more calls and wind up."""


@dataclass(slots=True)
class Report:
    waiting: list[int] = field(default_factory=list)
    """Tasks that Dask has started here, and that have no trials yet."""
    wanted: list[int] = field(default_factory=list)
    """Models that are ready for another chunk."""
    lookups: list[bytes] = field(default_factory=list)
    given_up: list[bytes] = field(default_factory=list)
    """Replies that this worker was to buy, and did not."""
    reservations: list[tuple[int, Reservation]] = field(default_factory=list)
    releases: list[tuple[Reservation, Loss | None]] = field(default_factory=list)
    replies: list[tuple[Values, Reservation]] = field(default_factory=list)
    cases: list[Values] = field(default_factory=list)
    trials: list[Values] = field(default_factory=list)
    lines: list[tuple[str, bool]] = field(default_factory=list)
    """For the log, and whether for the user too."""
    ended: dict[int, str | None] = field(default_factory=dict)
    """Models that this worker takes no more trials of, and why."""
    tallies: list[Tally] = field(default_factory=list)
    error: Exception | None = None
    """What ends the whole run, since any worker would meet it."""
    last: bool = False

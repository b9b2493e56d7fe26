"""How the lower layers speak without knowing who listens."""

from dataclasses import dataclass
from typing import Protocol

STOPPED = "stopped"


class Events(Protocol):
    def log(self, line: str) -> None:
        """For the log file alone."""

    def tell(self, line: str) -> None:
        """For the user too."""


@dataclass(slots=True)
class Tally:
    """Counts since this start."""

    calls: int = 0
    cache_hits: int = 0
    retries: int = 0
    throttled: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced: int = 0
    overruns: int = 0
    """Replies that cost more than was reserved for them."""
    overlong: int = 0
    """Those of them that were longer than `max_tokens`."""
    in_flight: int = 0
    state: str = ""
    """Anything unusual, in a few words."""
    trouble: str = ""
    """The latest error since a good reply, or why the model is stopped."""

    def overran(self, *, overlong: bool) -> None:
        self.overruns += 1
        self.overlong += overlong

    def show(self, state: str, trouble: str = "") -> None:
        """A stop is final, whatever becomes of the calls that were in flight."""
        if self.state != STOPPED:
            self.state, self.trouble = state, trouble

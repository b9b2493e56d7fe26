"""What every part is told."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    scratch: Path
    rounds: int
    long_rounds: int
    quick: bool
    peers: tuple[str, ...]
    servers: tuple[str, ...] = ()
    seconds: float | None = None
    side_by_side: int = 12
    calls: int | None = None

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def most_calls(self, full: int, *, quick: int) -> int:
        return self.calls or self.size(full, quick=quick)

"""A circuit breaker: tells an outage from a few bad prompts. The caller gives the time."""

_FAILURES_THAT_OPEN = 3
_PROBE_GAPS_S = (0.5, 30.0)
_COSTLY_PROBE_GAPS_S = (1.0, 300.0)
_MOST_LOOKAHEAD = 1024


class CircuitBreaker:
    """While it is open, the model is paused, and a single call now and then probes it."""

    def __init__(self) -> None:
        self.answers = 0
        self.is_open = False
        self.next_probe_at = 0.0
        self.lookahead = 0
        """How many more calls to have ready, so that a probe gets past a run of bad prompts."""
        self._trouble_since: float | None = None
        self._failing: set[bytes] = set()
        self._is_costly = False

    def answered(self) -> None:
        self.answers += 1
        self.close()

    def close(self) -> None:
        self.is_open, self.lookahead, self._trouble_since = False, 0, None
        self._failing.clear()

    def failed(self, key: bytes | None, now: float, *, unreachable: bool, costly: bool) -> None:
        """`key` is None for a call that fails while others get answers, which shows nothing."""
        if key:
            self._failing.add(key)
        self._is_costly = costly
        # Until the first answer, a lost call counts at its worst case, so few can be afforded.
        at_once = unreachable or (costly and not self.answers)
        if self.is_open or at_once or len(self._failing) >= _FAILURES_THAT_OPEN:
            self.is_open = True
            self._schedule_probe(now)

    def probed(self, now: float) -> None:
        self.lookahead = min(2 * self.lookahead + 32, _MOST_LOOKAHEAD)
        self._schedule_probe(now)

    def trouble_s(self, now: float) -> float:
        """How long nothing has been answered, counted from the first time that this is asked."""
        if self._trouble_since is None:
            self._trouble_since = now
        return now - self._trouble_since

    def _schedule_probe(self, now: float) -> None:
        least, most = _COSTLY_PROBE_GAPS_S if self._is_costly else _PROBE_GAPS_S
        gap = self.trouble_s(now) * (2 if self._is_costly else 0.2)
        self.next_probe_at = now + min(max(gap, least), most)

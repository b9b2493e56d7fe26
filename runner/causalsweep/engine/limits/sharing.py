"""Which models a 429 slows down: all of a provider's, until the 429s fall on them unevenly."""

import asyncio
import math

from causalsweep.engine.limits.pacing import now
from causalsweep.engine.limits.throttle import State, Throttle

_LEAST_PAUSES = 5
_DEVIATIONS = 2.6
POLL_S = 0.25


class Group:
    """Models that are taken to share one limit. They take turns."""

    def __init__(self) -> None:
        self.throttle = Throttle()
        self.pauses: dict[Member, int] = {}
        """How many each member's calls have caused."""
        self.turn = asyncio.Lock()


class Member:
    def __init__(self, group: Group) -> None:
        self.group = group
        group.pauses[self] = 0

    async def wait_for_turn(self) -> None:
        """Under a cap there are no turns: a place goes to the model whose call has left it."""
        group = self.group
        if group.throttle.state is not State.UNLIMITED and not group.throttle.cap:
            async with group.turn:
                while self.group is group and not group.throttle.cap:
                    if (wait_s := group.throttle.wait_s(now())) <= 0:
                        return
                    await asyncio.sleep(min(wait_s + 0.001, POLL_S))

    def caused_a_pause(self) -> None:
        pauses = self.group.pauses
        pauses[self] += 1
        total = sum(pauses.values())
        fair = total / len(pauses)
        by_chance = max(_DEVIATIONS * math.sqrt(fair * (1 - 1 / len(pauses))), 0.6 * fair)
        oddest = max(pauses, key=lambda member: (abs(pauses[member] - fair), pauses[member]))
        if total >= _LEAST_PAUSES and abs(pauses[oddest] - fair) > by_chance:
            self.group.throttle = Throttle()  # its measures were of the wrong calls
            oddest._leave()

    def _leave(self) -> None:
        old, self.group = self.group, Group()
        old.pauses = {member: 0 for member in old.pauses if member is not self}
        self.group.pauses[self] = 0

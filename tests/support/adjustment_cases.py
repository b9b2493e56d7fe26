"""Adjustment cases and a stand-in for the engine, for tests of the task alone."""

from collections.abc import Callable
from pathlib import Path

from causalsweep.core.asking import NoAnswer, Reply
from causalsweep.core.templates import Templates
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import Context
from causalsweep.tasks.adjustment.series import AdjustmentSettings
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_solver import solve

DATA = Path(__file__).parent.parent / "data"
SETTINGS = AdjustmentSettings(strategies="simple")
_TEMPLATES = Templates()


def series(*, seed=7, folder=Path(), sampling="stratified", **settings):
    given = AdjustmentSettings(strategies="simple", sampling=sampling, **settings)
    return TASK.series(given, Context(seed, folder, _TEMPLATES))


def cases(**settings):
    return [one.case(index) for one in series(**settings) for index in range(len(one))]


def case_of(edges, x="X", y="Y", *, latent=(), nodes=None, truth="canonical"):
    """A case from edges such as "ZX ZY XY"."""
    edges = [list(edge) for edge in (edges.split() if isinstance(edges, str) else edges)]
    nodes = list(nodes or sorted({x, y}.union(*edges)))
    question = {"nodes": nodes, "edges": edges, "treatment": x, "outcome": y, "latent": latent}
    rest = {"truth_kind": truth, "case_id": "", "edge_probability": None, "encoding": "json"}
    return TASK.restore({**question, **rest, "real_names": nodes})


class FakeAsk:
    """Answers each step with the solver, or with the reply planted for it."""

    def __init__(self, respond: Callable[[str], str] = solve, structured=False, **planted):
        self.respond, self.structured, self.planted = respond, structured, planted
        self.prompts, self.schemas, self.notes = {}, {}, {}

    async def __call__(self, prompt, *, step="answer", schema=None):
        self.prompts[step], self.schemas[step] = prompt, schema
        reply = Reply(self.planted.get(step) or self.respond(prompt))
        reply.step = step
        return reply

    def note(self, **facts):
        self.notes.update(facts)


async def trial(strategy: str, case, ask: FakeAsk) -> Outcome:
    try:
        return Outcome("ok", case.answer(await TASK.strategies[strategy](case, ask)), ask.notes)
    except NoAnswer as ending:
        return Outcome(ending.status, None, ask.notes, ending.step)

"""Runs of simulated models, made through the real pipeline against the loopback server."""

import asyncio
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import causalsweep
from causalsweep.core.templates import Templates
from causalsweep.report.results import Results
from causalsweep.task_api.task import Context
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.discovery.task import TASK as DISCOVERY
from tests.support import adjustment_solver, discovery_solver
from tests.support.server import ModelServer
from tests.support.server_script import Reply, Request

SEED = 7
Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Simulated:
    """A model that spoils a reply, or in discovery a probability, with the chance `errs`."""

    name: str
    errs: float = 0.0
    seconds: float = 0.0
    usd_per_million: float = 1.0
    says: Callable[[str], Any] = Reply
    """Turns its text into what the server sends."""


def simulated_run(
    folder: Path,
    models: list[Simulated],
    *,
    adjustment: Settings | None = None,
    discovery: Settings | None = None,
    **top_level: Any,
) -> Results:
    """`top_level` holds further keys of the manifest."""
    graphs = _true_edges(discovery, folder) if discovery else {}

    async def respond(request: Request) -> Any:
        model, prompt = models[int(request.body["model"].removeprefix("sim-"))], request.prompt
        rng = Random(f"{model.name}/{prompt}")
        await asyncio.sleep(model.seconds * rng.lognormvariate(0, 0.4))
        if shown := max((text for text in graphs if text in prompt), key=len, default=None):
            return model.says(_blurred(discovery_solver.solver(graphs[shown])(prompt), model, rng))
        reply = adjustment_solver.solve("\n".join(m["content"] for m in request.messages))
        return model.says(_spoilt(reply) if rng.random() < model.errs else reply)

    folder.mkdir(parents=True, exist_ok=True)
    with ModelServer(respond, record=False) as server:
        provider = {"api": "openai", "base_url": server.url, "max_attempts": 1}
        manifest = {
            "name": "simulated",
            "seed": SEED,
            "budget_usd": math.inf,
            **top_level,
            "providers": {"lab": provider},
            "models": [_model_table(i, model) for i, model in enumerate(models)],
            "adjustment": adjustment,
            "discovery": discovery,
        }
        path = folder / "simulated.toml"
        path.write_text("\n".join(_toml_pairs(manifest)), "utf-8")
        return causalsweep.run(path, results=folder / "results", cache=folder / "cache")


def _model_table(number: int, model: Simulated) -> Settings:
    price = {"input": model.usd_per_million, "output": 4 * model.usd_per_million}
    names = {"provider": "lab", "id": f"sim-{number}", "name": model.name}
    return names | {"price": price, "max_tokens": 100_000}


def _toml_pairs(table: Settings) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in table.items() if value is not None]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return "inf" if value == math.inf else json.dumps(value, ensure_ascii=False)


def _true_edges(settings: Settings, folder: Path) -> dict[str, frozenset[tuple[str, str]]]:
    """Each case's edges, by the words that its prompts have on its variables."""
    context = Context(SEED, folder, Templates())
    every_series = DISCOVERY.series(DiscoverySettings.model_validate(settings), context)
    edges = {}
    for series in every_series:
        for case in map(series.case, range(len(series))):
            shown = dict(zip(case.truth.nodes, case.nodes, strict=True))
            edges[case.description] = frozenset((shown[a], shown[b]) for a, b in case.truth.edges)
    return edges


def _spoilt(reply: str) -> str:
    """Its last list loses a name. Where there is none to lose, the verdict is reversed."""
    if lists := list(re.finditer(r"\[([^\[\]]+)\]", reply)):
        last = lists[-1]
        return f"{reply[: last.start()]}[{last[1].rpartition(',')[0]}]{reply[last.end() :]}"
    none = "Answer: no valid set"
    return "Answer: []" if none in reply else none


def _blurred(reply: str, model: Simulated, rng: Random) -> str:
    def blur(chance: float) -> float:
        return round(rng.random(), 2) if rng.random() < model.errs else chance

    return json.dumps({pair: blur(chance) for pair, chance in json.loads(reply).items()})

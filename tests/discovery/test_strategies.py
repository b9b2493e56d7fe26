import hashlib
import json
import re
from contextlib import suppress
from itertools import pairwise as neighbours

import pytest

from causalsweep.core.asking import NoAnswer
from causalsweep.core.errors import InputError
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import own_columns
from causalsweep.tasks.discovery.task import TASK, all_pairs, by_source, pairwise
from tests.support.discovery_solver import solver

LEVELS = ["L0", "L1", "L2", "L3"]
EVIDENCE = ["none", "rows", "summary", "ci_tests"]
PROMPTINGS = ["zero_shot", "few_shot", "cot"]


@pytest.fixture
def prompts(fake_ask):
    async def prompts(case, strategies=(all_pairs,), promptings=("zero_shot",), structured=False):
        ask = fake_ask(structured=structured)
        for strategy in strategies:
            for prompting in promptings:
                with suppress(NoAnswer):
                    await strategy(case, ask, prompting=prompting)
        return ask.prompts

    return prompts


@pytest.mark.parametrize("prompting", PROMPTINGS)
@pytest.mark.parametrize(("strategy", "calls"), [(all_pairs, 2), (by_source, 16), (pairwise, 112)])
async def test_a_knowing_model_scores_one(build, fake_ask, settings, strategy, calls, prompting):
    case = build(metadata="L0")[0].case(0)
    shown = dict(zip(case.truth.nodes, case.nodes, strict=True))
    ask = fake_ask(solver((shown[a], shown[b]) for a, b in case.truth.edges))
    answer = json.loads(json.dumps(await strategy(case, ask, prompting=prompting)))
    restored = TASK.restore(json.loads(json.dumps(case.record())))
    row = own_columns(TASK, restored, Outcome("ok", restored.answer(answer)), settings)
    assert (row["f1"], row["coverage"], row["sid"], len(set(ask.prompts))) == (1, 1, 0, calls)


async def test_schemas_fit_every_provider(build, fake_ask):
    case = build(graphs=["alarm"])[0].case(0)
    ask = fake_ask(solver(case.truth.edges), structured=True)
    answer = await all_pairs(case, ask, prompting="cot")
    assert None not in answer["p_edge"] and len(ask.schemas) == 30
    for schema in ask.schemas:
        assert schema["required"] == list(schema["properties"]) and len(schema["required"]) <= 100


async def test_lost_calls_leave_their_pairs_missing(asia, fake_ask, settings):
    def cut_off(prompt):
        if "\ntub -> " in prompt:
            raise NoAnswer("truncated")
        return solver(asia.truth.edges)(prompt)

    row = own_columns(TASK, asia, Outcome("ok", await by_source(asia, fake_ask(cut_off))), settings)
    assert (row["missing"], row["abstained"], row["truncated_calls"]) == (7, 0, 2)
    with pytest.raises(NoAnswer, match="truncated"):
        await all_pairs(asia, fake_ask(cut_off))


async def test_logprobs_are_used_and_never_invented(asia, fake_ask):
    answer = await pairwise(asia, fake_ask(lambda _: {"Yes": -1.0, "No": -1.0}), logprobs=True)
    assert set(answer["p_edge"]) == {0.5}
    with pytest.raises(NoAnswer, match="unparsed"):
        await pairwise(asia, fake_ask(lambda _: "Yes"), logprobs=True)
    with pytest.raises(InputError, match="one token"):
        await pairwise(asia, fake_ask(), logprobs=True, prompting="cot")


async def test_a_template_is_rendered_for_both_steps(asia, fake_ask, tmp_path):
    added = {}
    for name, text in {"both": '{% include "discovery/pairs" %}', "one": "{{ nodes }}"}.items():
        (tmp_path / name).write_text(text)
        added[name] = asia.templates.add_prompt(tmp_path / name, name)
    answer = await TASK.from_template(added["both"])(asia, fake_ask(solver(asia.truth.edges)))
    assert answer["p_edge"].count(0.95) == answer["p_no_edge"].count(0.05) == 8
    with pytest.raises(InputError, match="same thing"):
        await TASK.from_template(added["one"])(asia, fake_ask())


@pytest.mark.parametrize("graph", [{}, {"sizes": 6}])
async def test_each_level_holds_more(build, prompts, graph):
    cases = [series.case(0) for series in build(metadata=LEVELS[1:], **graph)]
    lines = [set((await prompts(case))[0].splitlines()) for case in cases]
    assert all(lower < higher for lower, higher in neighbours(lines))
    assert len({case.truth.id for case in cases}) == 1


@pytest.mark.parametrize("graph", ["asia", "survey"])
async def test_no_real_name_or_state_at_level_0(build, prompts, graph):
    for series in build(graphs=[graph], metadata="L0", evidence=EVIDENCE):
        case = series.case(0)
        text = "\n".join(await prompts(case, TASK.strategies.values(), PROMPTINGS))
        assert not set(re.findall(r"\w+", text)) & {*case.truth.nodes, "yes", "young", "uni"}


def test_order_gives_nothing_away(build):
    series = build(draws=200)[0]
    truths = [series.case(index).truth for index in range(len(series))]
    forward = [t.nodes.index(a) < t.nodes.index(b) for t in truths for a, b in t.edges]
    assert 0.45 < sum(forward) / len(forward) < 0.55


async def test_prompts_do_not_depend_on_the_edges(build, prompts):
    series = build(sizes=5, metadata=["L0", "L3"])[0]
    first, second = series.case(0), series.case(1)
    assert first.truth.edges != second.truth.edges
    every = (TASK.strategies.values(), PROMPTINGS)
    assert await prompts(first, *every) == await prompts(second, *every)


async def test_formats_suggest_no_value(asia, prompts):
    for prompt in await prompts(asia, TASK.strategies.values(), ["zero_shot", "cot"]):
        assert not re.search(r"\d", prompt.replace("from 0 to 1", ""))


async def test_shipped_prompts_are_unchanged(build, prompts, fake_ask):
    """A changed prompt makes every user pay for their calls again."""
    seen = []
    for series in build(metadata=["L1", "L3"], evidence=EVIDENCE, sample_size=50, noise=0.1):
        seen += await prompts(series.case(0))
    case = build(sizes=4, evidence="rows", dropped=0.5)[0].case(0)
    for structured in (False, True):
        seen += await prompts(case, TASK.strategies.values(), PROMPTINGS, structured)
    ask = fake_ask(lambda _: {"Yes": 0.0})
    await pairwise(case, ask, logprobs=True, prompting="few_shot")
    digest = hashlib.sha256(json.dumps(seen + ask.prompts).encode()).hexdigest()[:16]
    assert digest == "75c1a9f5fdca2eea"

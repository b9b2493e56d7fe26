"""Arms of known skill, for sweeps that stop early."""

from random import Random

from tests.support.sweeps import faultless, manifest

SKILLS = {"first": 0.33, "second": 0.42, "third": 0.48, "best": 0.78, "never": 1e-9}


def skilled(request):
    """Right with the chance of the prompt's strategy, or else of the model."""
    skill = SKILLS.get(request.prompt.split()[0]) or SKILLS[request.body["model"]]
    is_right = Random(f"{skill}/{request.prompt}").random() < skill
    return faultless(request) if is_right else "Answer: ['nobody']"


def contest(server, folder, strategies=("first", "best", "never"), cases=120, **top):
    """A manifest that looks for the best of some strategies."""
    for name in strategies:
        parts = "{{ description }}\n{{ definition }}\n{{ answer_format }}"
        (folder / f"{name}.j2").write_text(f"{name} {parts}")
    server.respond = skilled
    task = {
        "strategies": [{"template": f"{name}.j2"} for name in strategies],
        "cases": cases,
        "stop": {"when": "best_strategy", "metric": "exact"},
    }
    return manifest(server.url, adjustment=task, **top)


def stops(results):
    found = results.provenance["stopped_early"]["adjustment"]
    return sorted(
        (stop["model"], stop["strategy"], stop["cases"], stop["reason"]) for stop in found
    )

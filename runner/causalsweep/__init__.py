"""Measures how well language models reason about cause and effect.

The names below are the public interface. They load on first use, so that the command starts fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from causalsweep.api import arun as arun
    from causalsweep.api import compare as compare
    from causalsweep.api import load as load
    from causalsweep.api import plan as plan
    from causalsweep.api import read_graph as read_graph
    from causalsweep.api import register_strategy as register_strategy
    from causalsweep.api import register_task as register_task
    from causalsweep.api import run as run
    from causalsweep.core.asking import Ask as Ask
    from causalsweep.core.asking import NoAnswer as NoAnswer
    from causalsweep.core.asking import ToolError as ToolError
    from causalsweep.core.errors import InputError as InputError
    from causalsweep.graphs.algorithms.linear_system import random_system as random_system
    from causalsweep.graphs.queries import canonical_set as canonical_set
    from causalsweep.graphs.queries import identify as identify
    from causalsweep.graphs.queries import is_valid_adjustment as is_valid_adjustment
    from causalsweep.graphs.queries import is_valid_formula as is_valid_formula
    from causalsweep.manifest.base import TaskSettings as TaskSettings
    from causalsweep.report.results import Results as Results
    from causalsweep.sweep.problems import grade as grade
    from causalsweep.sweep.problems import problems as problems
    from causalsweep.task_api.case import Drawing as Drawing
    from causalsweep.task_api.layout import Axis as Axis
    from causalsweep.task_api.layout import Metric as Metric
    from causalsweep.task_api.task import Task as Task
    from causalsweep.task_api.task import TextCase as TextCase
    from causalsweep.tasks.discovery.scoring import score_discovery as score_discovery

_EXPORTS = [
    ("api", "run arun plan load compare read_graph register_strategy"),
    ("graphs.queries", "canonical_set is_valid_adjustment identify is_valid_formula"),
    ("graphs.algorithms.linear_system", "random_system"),
    ("tasks.discovery.scoring", "score_discovery"),
    ("sweep.problems", "problems grade"),
    ("report.results", "Results"),
    ("core.errors", "InputError"),
    ("core.asking", "Ask NoAnswer ToolError"),
    ("api", "register_task"),
    ("task_api.task", "Task"),
    ("manifest.base", "TaskSettings"),
    ("task_api.task", "TextCase"),
    ("task_api.layout", "Metric Axis"),
    ("task_api.case", "Drawing"),
]
_HOMES = {name: home for home, names in _EXPORTS for name in names.split()}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'causalsweep' has no attribute {name!r}")
        return getattr(import_module(f"causalsweep.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

"""The Python API. Import these from `causalsweep` itself."""

from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar, overload

from causalsweep.core.asking import Strategy
from causalsweep.core.errors import InputError
from causalsweep.core.files import expanded
from causalsweep.display import Display
from causalsweep.graphs.queries import to_digraph
from causalsweep.graphs.sources import find_network
from causalsweep.manifest.load import ManifestSource
from causalsweep.store.run_store import find_run
from causalsweep.strategies import registry
from causalsweep.sweep import commands, prepare
from causalsweep.sweep.execution.progress import Interrupts, Observer, on_new_loop
from causalsweep.sweep.running import Options
from causalsweep.task_api.task import AnyTask

if TYPE_CHECKING:
    import networkx

    from causalsweep.report.results import Comparison, Results

T = TypeVar("T")
StrategyT = TypeVar("StrategyT", bound=Strategy)
TaskT = TypeVar("TaskT", bound=AnyTask)
PathArgument = str | PathLike[str]

_LAST_WAIT_S = 5


def run(
    manifest: ManifestSource,
    *,
    results: PathArgument = "results",
    cache: PathArgument = "cache",
    limit: int | None = None,
    offline: bool = False,
    report: bool = True,
    scheduler: str | None = None,
    progress: bool = True,
    replace: bool = False,
) -> "Results":
    """Run or resume a sweep. `manifest` is a file, a shipped manifest's name, or a dict.

    Works inside a running event loop, as in a notebook. A run that stops early still returns:
    see `Results.complete`. Bad input raises `InputError`. `replace` drops stale trials, even if
    another manifest with the same name made them.
    """
    options = Options(_pinned(results), _pinned(cache), limit, offline, scheduler, replace=replace)
    observer, interrupts = Display() if progress else Observer(), Interrupts()
    work = commands.run(manifest, options, observer, interrupts, report=report)
    return _in_own_thread(work, interrupts.interrupt).results


async def arun(
    manifest: ManifestSource,
    *,
    results: PathArgument = "results",
    cache: PathArgument = "cache",
    limit: int | None = None,
    offline: bool = False,
    report: bool = True,
    scheduler: str | None = None,
    progress: bool = True,
    replace: bool = False,
) -> "Results":
    """`run` on the caller's event loop. Cancelling it loses only the calls in flight."""
    options = Options(_pinned(results), _pinned(cache), limit, offline, scheduler, replace=replace)
    observer = Display() if progress else Observer()
    return (await commands.run(manifest, options, observer, Interrupts(), report=report)).results


def plan(
    manifest: ManifestSource,
    *,
    results: PathArgument = "results",
    cache: PathArgument = "cache",
    limit: int | None = None,
) -> dict[str, Any]:
    """The calls, tokens, dollars and hours that `run` would take, as `plan --json` gives them.

    It uses no network and needs no key. A range, such as `usd`, is a low and a high estimate.
    """
    options = Options(_pinned(results), _pinned(cache), limit)
    return _in_own_thread(commands.plan(manifest, options, Observer()), lambda: None)


def compare(*runs: "Results | PathArgument") -> "Comparison":
    """Scores and paired differences on the cases that the runs share, as frames by name.

    A run is its `Results`, its folder or its name under `results/`.
    """
    from causalsweep.report.compare import compare as compare_runs
    from causalsweep.report.results import Comparison, Results

    if not all(isinstance(run, Results | str | PathLike) for run in runs):
        raise InputError("compare takes each run as an argument of its own: compare(first, second)")
    return Comparison(compare_runs([r if isinstance(r, Results) else load(r) for r in runs]))


def load(run: PathArgument) -> "Results":
    """The results of a run, given its folder or its name under `results/`."""
    from causalsweep.report.results import Results

    return Results.open(find_run(run, Path("results")).absolute())


def read_graph(path: PathArgument) -> "networkx.DiGraph":
    """The DAG in a graph file of any supported format, or a shipped network by its name.

    Nodes have the attributes `label`, `role`, `states` and `description` where the file gives
    them. The graph has `name`, `field`, `context`, `treatment`, `outcome` (None if unmarked) and
    `latent`. Raises `InputError` if the file is not a DAG.
    """
    return to_digraph(find_network(fspath(path), Path()))


@overload
def register_strategy(function: StrategyT, name: str | None = None) -> StrategyT: ...
@overload
def register_strategy(*, name: str) -> Callable[[StrategyT], StrategyT]: ...
def register_strategy(function: Strategy | None = None, name: str | None = None) -> Any:
    """Let manifests use `async def function(case, ask)` by name. Also works as a decorator."""
    if function is None:
        return partial(register_strategy, name=name)
    registry.register(function, name or getattr(function, "__name__", type(function).__name__))
    return function


def register_task(task: TaskT, name: str | None = None) -> TaskT:
    """Let a manifest's `[tasks.NAME]` tables use `task` by its name, or by `name`."""
    prepare.register(task, name)
    return task


def _pinned(folder: PathArgument) -> Path:
    """Frames are read when first used, and a notebook may have changed its folder by then."""
    return expanded(folder).absolute()


def _in_own_thread(work: Coroutine[Any, Any, T], interrupt: Callable[[], None]) -> T:
    outcome: Future[T] = Future()

    def finish() -> None:
        try:
            outcome.set_result(on_new_loop(work))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=finish, name="causalsweep", daemon=True).start()
    interrupts = 0
    while not outcome.done():
        try:
            wait([outcome], timeout=_LAST_WAIT_S if interrupts > 1 else 1)
            if interrupts > 1:  # a user's code may be blocked where no exception reaches it
                break
        except KeyboardInterrupt:
            interrupts += 1
            interrupt()
    if interrupts:
        raise KeyboardInterrupt
    return outcome.result()

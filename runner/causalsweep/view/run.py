"""The answers to what the page asks of one run. No store stays open between them."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path

from causalsweep.core.errors import InputError
from causalsweep.report.html.clipping import Json
from causalsweep.report.html.listing import Listing, from_export
from causalsweep.report.html.overview import overview
from causalsweep.report.html.page import data_in, encoded
from causalsweep.report.html.trial import SERVED, trial_json
from causalsweep.report.publish import REPORT_NAME
from causalsweep.report.results import Results
from causalsweep.report.run_status import current_export
from causalsweep.report.tables.build import build_tables
from causalsweep.report.trials import cache_of, open_trials
from causalsweep.store.cache import Cache
from causalsweep.store.folder import is_running
from causalsweep.store.run_store import RunStore
from causalsweep.sweep.status import is_going
from causalsweep.view.finding import entries_of, matching, search
from causalsweep.view.pacing import Paced
from causalsweep.view.progress import progress
from causalsweep.view.store_listing import StoreListing

_WAIT_FOR_TABLES_S = 0.5
_BEING_MADE = "The tables and findings are being made."
_NO_FIGURES = "This run has no report. `causalsweep report {}` draws its figures."
_NO_TABLES = "`causalsweep report {}` makes tables, findings and figures of the trials so far."


class RunView:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._stamp: object = None
        self._source: Listing | StoreListing | None = None
        self._report = b""
        self._built: Future[bytes] | None = None
        self._progress = Paced[bytes]()

    def overview(self) -> bytes:
        """That of the run's report, or one made from its export, or else its progress."""
        with self._lock, closing(RunStore(self.folder)) as store:
            self._forget_if_changed(store)
            if self._report:
                return self._report
            listing = self._listing(store)
            if not isinstance(self._source, StoreListing) and (built := self._from_export(listing)):
                return built
            return self._progress.get(lambda: self._so_far(store, listing))

    def _so_far(self, store: RunStore, listing: Listing) -> bytes:
        running = is_going(store)
        if not isinstance(self._source, StoreListing):
            said = _said(_BEING_MADE)
        elif (share := self._source.share_read) < 1:
            said = _said(f"Reading the store: the counts cover {share:.0%} of it.", reading=True)
        elif running:
            said = {}
        else:
            said = _said(_BEING_MADE if is_running(self.folder) else _NO_TABLES.format(self.folder))
        return encoded(progress(store, listing, running=running) | said)

    def trials(
        self,
        wanted: Mapping[str, str],
        text: str,
        order: str,
        start: int,
        most: int,
        *,
        replies_only: bool = False,
    ) -> Json:
        """Up to `most` trials. The next request can `start` at the answer's `end`."""
        with closing(RunStore(self.folder)) as store:
            listing = self._current_listing(store)
            numbers = matching(listing, wanted, order)
            if text:
                with closing(Cache(cache_of(store))) as cache:
                    found, passed = search(
                        store, cache, numbers[start:], text, most, replies_only=replies_only
                    )
            else:
                found = numbers[start : start + most].to_list()
                passed = len(found)
        return {"count": len(numbers), "rows": entries_of(listing, found), "end": start + passed}

    def trial(self, number: int) -> Json:
        with closing(RunStore(self.folder)) as store:
            found = entries_of(self._current_listing(store), [number])
        if not found:
            raise InputError(f"The run has no finished trial {number}.")
        with open_trials(self.folder) as trials:
            return found[0] | trial_json(trials, number, SERVED)

    def _current_listing(self, store: RunStore) -> Listing:
        with self._lock:
            self._forget_if_changed(store)
            return self._listing(store)

    def _forget_if_changed(self, store: RunStore) -> None:
        store.facts()  # refuses a store that holds no run
        start, exported = store.starts()[-1], current_export(store) is not None
        files = (self.folder / name for name in ("provenance.json", REPORT_NAME) if exported)
        stamp = (start.id, exported, [path.stat().st_mtime_ns for path in files if path.exists()])
        if stamp != self._stamp:
            self._source = None if exported else StoreListing(store)
            self._stamp, self._report, self._built = stamp, b"", None
            self._progress = Paced()
            with suppress(FileNotFoundError):
                if exported:
                    self._report = data_in((self.folder / REPORT_NAME).read_bytes(), "run")

    def _listing(self, store: RunStore) -> Listing:
        if self._source is None:
            self._source = from_export(Results(self.folder))
        if not isinstance(self._source, StoreListing):
            return self._source
        self._source.catch_up(store)
        return dict(self._source.trials)

    def _from_export(self, listing: Listing) -> bytes | None:
        """Nothing until it is made, which on a large run takes longer than a page should wait."""
        if self._built is None:
            if is_running(self.folder):  # it is writing its own report
                return None
            self._built = Future()
            work = (self._built, Results(self.folder), listing)
            threading.Thread(target=_build, args=work, daemon=True).start()
            with suppress(TimeoutError):
                self._built.result(_WAIT_FOR_TABLES_S)
        return self._built.result() if self._built.done() else None


def _build(built: Future[bytes], results: Results, listing: Listing) -> None:
    try:
        content = overview(results, build_tables(results), [], listing)
        built.set_result(encoded(content | _said(_NO_FIGURES.format(results.folder))))
    except Exception as error:
        built.set_exception(error)


def _said(note: str, *, reading: bool = False) -> Json:
    return {"note": note, "reading": reading}

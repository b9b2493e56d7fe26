"""The one HTML file, with the front end in it and, in a report, the run's data too."""

import base64
import hashlib
from collections.abc import Mapping
from html import escape
from importlib.resources import files
from string import Template

from causalsweep.report.exported import Export
from causalsweep.report.html.clipping import encoded
from causalsweep.report.html.listing import listing_of
from causalsweep.report.html.overview import Drawn, overview
from causalsweep.report.html.trial import sample_json
from causalsweep.report.tables.build import Tables
from causalsweep.report.trials import TrialReader

MOST_BYTES, MOST_TRIAL_BYTES = 19_000_000, 12_000_000

_STYLES = ("frame", "tables", "trials")
_SCRIPTS = ("dom", "address", "sources", "table", "figure", "dag", "trial", "explorer", "pages")
_BLOCK = b'<script id="data-%s" type="application/json">'


def report_page(results: Export, tables: Tables, drawn: Drawn, trials: TrialReader) -> bytes:
    listing, name = listing_of(results), results.provenance["name"]
    data = {"run": encoded(overview(results, tables, drawn, listing)), "trials": b""}
    room = min(MOST_TRIAL_BYTES, MOST_BYTES - len(page(name, data)))
    data["trials"] = sample_json(listing, trials, results.provenance["manifest"]["seed"], room)
    return page(name, data)


def page(title: str, data: Mapping[str, bytes]) -> bytes:
    """With no `data`, the page asks the server that sent it. With some, it may ask nothing."""
    style = "".join(_asset(f"front/{name}.css") for name in _STYLES)
    script = "".join(_asset(f"front/{name}.js") for name in (*_SCRIPTS, "main"))
    reach = "img-src data: blob:" + "; connect-src 'self'" * (not data)
    text = Template(_asset("front/page.html")).substitute(
        title=escape(title),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; base-uri 'none'; form-action 'none'; {reach}; "
            f"style-src {_allowed(style)}; script-src {_allowed(script)}"
        ),
    )
    blocks = (_BLOCK % name.encode() + content + b"</script>\n" for name, content in data.items())
    return text.encode(errors="replace").replace(b"<data/>", b"".join(blocks), 1)


def data_in(report: bytes, name: str) -> bytes:
    """What `page` was given under this name, or nothing."""
    return report.partition(_BLOCK % name.encode())[2].partition(b"</script>")[0]


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"

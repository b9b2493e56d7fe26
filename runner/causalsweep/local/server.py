"""Runs a model's server in a child process for the length of an `async with` block."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from causalsweep.core.errors import InputError
from causalsweep.core.text import printable
from causalsweep.local.models import HubModel, locate

DEFAULT_SLOTS = 1
"""Requests served at once. Each slot has a context of its own, in memory."""
MOST_SLOTS = 16


# The child gets only these variables, so that no provider's key reaches it.
_SYSTEM_NAMES = frozenset(
    {"PATH", "HOME", "LANG", "TMPDIR", "TEMP", "TMP", "SYSTEMROOT", "USERPROFILE", "APPDATA"}
)
_SYSTEM_PREFIXES = ("PYTHON", "LC_", "XDG_", "LD_", "DYLD_", "OMP_", "GOMP_", "GGML_", "CUDA_")
_SYSTEM_SUFFIXES = ("_VISIBLE_DEVICES",)
_DOWNLOAD_PREFIXES = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "SSL_CERT_")
_DOWNLOAD_SUFFIXES = ("_PROXY", "_CA_BUNDLE")


@asynccontextmanager
async def serve(
    model_id: str,
    folder: Path,
    *,
    log_path: Path,
    notify: Callable[[str], None],
    slots: int = DEFAULT_SLOTS,
) -> AsyncIterator[str]:
    """Download, convert and load the model as needed, and yield the server's base URL."""
    downloads = isinstance(locate(model_id, folder), HubModel)
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("ab") as log:
        log_start = log.tell()
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "causalsweep.local.child"),
            *(model_id, str(folder), str(slots)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=_environment(downloads=downloads),
            # Ctrl-C must not reach the child: calls in flight are still to be answered.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    try:
        assert child.stdout
        kind, text = "", ""
        while kind not in ("ready", "failed") and (line := await child.stdout.readline()):
            if line.startswith(b'["'):  # anything else was printed as Python started
                kind, text = json.loads(line)
                if kind == "progress":
                    notify(printable(text))
        if kind != "ready":
            if kind != "failed":
                text = (
                    f"{model_id}: the local server stopped while starting (status "
                    f"{await child.wait()}). Check that the model is undamaged and fits in memory."
                )
            cause = _first_error(log_path, log_start)
            raise InputError(printable(f"{text}{cause} Details: {log_path}"))
        yield f"{text}/v1"
    finally:
        # The server holds nothing worth saving, and while loading it would ignore a request.
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate(b"")


def _first_error(log_path: Path, start: int) -> str:
    """llama.cpp gives its reason only in the log."""
    with suppress(OSError), log_path.open("rb") as log:
        log.seek(start)
        for line in log:
            if reason := line.partition(b"error loading model: ")[2].strip():
                return f" It says: {reason.decode(errors='replace')[:300]}."
    return ""


def _environment(*, downloads: bool) -> dict[str, str]:
    prefixes = _SYSTEM_PREFIXES + (_DOWNLOAD_PREFIXES if downloads else ())
    suffixes = _SYSTEM_SUFFIXES + (_DOWNLOAD_SUFFIXES if downloads else ())
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _SYSTEM_NAMES or name.startswith(prefixes) or name.upper().endswith(suffixes)
    }
    return {
        "GOMP_SPINCOUNT": "300",  # by default, waiting threads burn the CPU that others need
        **inherited,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }

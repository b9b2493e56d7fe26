"""API keys: where they come from, and where the user lets them go."""

import io
import os
import shlex
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from causalsweep.core.errors import InputError, Problems
from causalsweep.core.files import MEGABYTE, read_text, replacing
from causalsweep.engine.calls.target import Target
from causalsweep.providers.endpoint import Endpoint, origin_of, presets

_COMMAND_TIMEOUT_S = 120


class Keys:
    """The models' keys. Raises `InputError` for each that is missing."""

    def __init__(self, targets: Sequence[Target], *folders: Path) -> None:
        self._folders = [folder.absolute() for folder in folders]
        self._in_files = _dot_env(self._folders)
        self._keys: dict[str, str] = {}
        self._renewing = threading.Lock()
        variables, problems = environment(*folders), Problems()
        for endpoint in _keyed(targets):
            with problems.at(f"provider {endpoint.name!r}"):
                if name := endpoint.api_key_env:
                    self._keys[name] = _from_variable(name, variables.get(name, ""))
                else:
                    self._keys[endpoint.key_source] = _from_command(endpoint.key_source)
        problems.raise_if_any()

    def key(self, endpoint: Endpoint) -> str:
        return self._keys.get(endpoint.key_source, "")

    def renew(self, endpoint: Endpoint, rejected: str) -> None:
        """Run the key's command again, or look whether `.env` has changed. This may block."""
        source = endpoint.key_source
        with self._renewing, suppress(InputError, OSError):  # then the rejection stands
            if self._keys.get(source) != rejected:
                return
            if endpoint.settings.api_key_command:
                self._keys[source] = _from_command(source)
            elif (written := _dot_env(self._folders).get(source)) != self._in_files.get(source):
                self._keys[source] = _from_variable(source, written or "")
                self._in_files[source] = written or ""


def environment(*folders: Path) -> dict[str, str]:
    """The environment, over the `.env` files of these folders. The first folder's wins."""
    return _dot_env(folders) | {name: value for name, value in os.environ.items() if value}


def _dot_env(folders: Sequence[Path]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in (folder / ".env" for folder in reversed(folders)):
        if path.is_file():
            from dotenv import dotenv_values

            text = io.StringIO(read_text(path, max_bytes=MEGABYTE))
            values = dotenv_values(stream=text, interpolate=False)
            found |= {name: value for name, value in values.items() if value}
    return found


def _from_variable(name: str, value: str) -> str:
    if not (key := value.strip()):
        raise InputError(
            f"it needs an API key. Set {name} in the environment, or put the line {name}=... in "
            "a file named .env."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{name} holds a character that no key has. Copy the key again.")
    return key


def _from_command(command: str) -> str:
    """It runs in the home folder, so that what was allowed can't mean a manifest's own script."""
    try:
        key = subprocess.check_output(
            shlex.split(command),
            cwd=Path.home(),
            stdin=subprocess.DEVNULL,
            timeout=_COMMAND_TIMEOUT_S,
        ).strip()
    except (OSError, ValueError, subprocess.SubprocessError):
        raise InputError("its api_key_command failed. Try it in your home folder.") from None
    if not (key.isascii() and key.decode().isprintable() and len(key.split()) == 1):
        raise InputError("its api_key_command should print the token and nothing else.")
    return key.decode()


def allowed_file() -> Path:
    """It is the user's own, so neither a manifest nor the `.env` beside one can add to it."""
    root = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(root, "causalsweep", "allowed-keys.txt")


def _allowed() -> list[str]:
    path = allowed_file()
    return read_text(path, max_bytes=MEGABYTE).splitlines() if path.exists() else []


def _route(source: str, address: str, *, is_command: bool) -> str:
    """As the arguments of `causalsweep allow`."""
    return shlex.join([*(["--command"] if is_command else []), source, origin_of(address)])


def allow(source: str, address: str, *, is_command: bool) -> None:
    routes = dict.fromkeys([*_allowed(), _route(source, address, is_command=is_command)])
    with replacing(allowed_file()) as scratch:
        scratch.touch()
        scratch.chmod(0o600)
        scratch.write_text("".join(f"{route}\n" for route in routes), encoding="utf-8")


def check_allowed(targets: Sequence[Target]) -> None:
    """A manifest from someone else could otherwise send any variable to any address."""
    allowed, problems = _allowed(), Problems()
    allowed += (
        _route(preset.api_key_env, preset.base_url, is_command=False)
        for preset in presets().values()
        if preset.api_key_env and preset.base_url
    )
    for endpoint in _keyed(targets):
        source, is_command = endpoint.key_source, bool(endpoint.settings.api_key_command)
        if (route := _route(source, endpoint.base_url, is_command=is_command)) not in allowed:
            what = "run a command and send its output" if is_command else f"send {source}"
            problems.add(
                f"provider {endpoint.name!r} would {what} to {endpoint.origin}. If you trust "
                f"that, allow it once with: causalsweep allow {route}"
            )
    problems.raise_if_any()


def _keyed(targets: Sequence[Target]) -> Iterable[Endpoint]:
    return {t.endpoint.name: t.endpoint for t in targets if t.endpoint.key_source}.values()

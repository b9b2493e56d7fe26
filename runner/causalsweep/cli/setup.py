"""`causalsweep init` and `allow`: what comes before a first run."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from causalsweep.cli.terminal import say
from causalsweep.core.errors import InputError
from causalsweep.core.files import shipped


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "pilot.toml"
    ),
) -> None:
    """Write a commented starter manifest."""
    from causalsweep.manifest.schema import run_name

    if file.is_dir():
        file /= "pilot.toml"
    elif file.suffix.lower() != ".toml":
        file = file.with_name(f"{file.name}.toml")
    starter = (shipped("manifests") / "starter.toml").read_text(encoding="utf-8")
    try:
        if not file.parent.exists():
            file.parent.mkdir(parents=True)
        with file.open("x", encoding="utf-8") as written:
            written.write(starter.replace('name = "starter"', f'name = "{run_name(file)}"', 1))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Choose another file name.") from None
    quoted = shlex.quote(str(file))
    say(
        f"Wrote {file}. Choose your models in it, put your API key in .env, and then:",
        f"  causalsweep plan {quoted}",
        f"  causalsweep run {quoted}",
    )


def allow(
    source: Annotated[str, typer.Argument(metavar="VARIABLE", help="What holds the key.")],
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="Where it may go.")],
    command: Annotated[
        bool, typer.Option("--command", help="VARIABLE is an api_key_command, which may run.")
    ] = False,
) -> None:
    """Let manifests send a key to an address other than its preset's."""
    from causalsweep.providers.endpoint import is_web_address, origin_of
    from causalsweep.sweep.execution import keys

    is_source = source.isprintable() if command else source.isidentifier()
    if not (is_source and is_web_address(address)) or "@" in origin_of(address):
        raise InputError(
            "give a variable's name and an address, as in: "
            "causalsweep allow LAB_KEY http://127.0.0.1:8000"
        )
    try:
        keys.allow(source, address, is_command=command)
    except OSError as error:
        raise InputError(f"{keys.allowed_file()}: {error.strerror}. Set XDG_CONFIG_HOME.") from None
    say(f"Allowed. To take it back, delete its line from {keys.allowed_file()}.")

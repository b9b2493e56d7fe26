"""The manifest's top level: reads it, and turns what is wrong with it into sentences."""

import re
import tomllib
import unicodedata
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from inspect import isclass
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, create_model, field_validator
from pydantic_core import ErrorDetails

from causalsweep.core.errors import InputError, Problems, did_you_mean, nearest
from causalsweep.core.files import MEGABYTE, expanded, read_text, shipped
from causalsweep.manifest.base import AnyCase, Count, Label, Settings, TaskSettings, parts_of
from causalsweep.manifest.models import ModelSettings, ProviderSettings


class Manifest(Settings):
    name: str
    """The run's folder under `results`. By default, the manifest's file name."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] = 0
    """The same seed gives the same cases."""
    repeats: Annotated[Count, Field(le=10_000)] = 1
    """How many times each model and strategy meets each case."""
    budget_usd: Annotated[float, Field(ge=0, allow_inf_nan=True)] | None = None
    """The cap in US dollars, over all restarts, or `inf`. A run that may cost over $5 needs it."""
    prompts: Label | None = None
    """A folder of templates that replace the shipped ones of the same name."""
    cache_tag: Label | None = None
    """Replies are reused only under the same tag, so a new tag buys them afresh."""
    export: tuple[str, ...] = ()
    """Further figures that the report writes, by name."""
    providers: dict[AnyCase, ProviderSettings] = {}
    """Servers of your own, and changes to presets, by name."""
    models: tuple[ModelSettings, ...] = Field(min_length=1)
    """The models to run."""
    tasks: dict[str, dict[str, Any]] = {}
    """The user's own tasks. Each table is checked once its task has been loaded."""

    @field_validator("name")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
        if any(map(unicodedata.combining, name)):  # macOS writes é as e and an accent
            name = unicodedata.normalize("NFC", name)
        if not re.fullmatch(r"\w([\w .+-]{0,58}[\w+-])?", name):
            raise ValueError(
                "the name becomes a folder, so use up to 60 letters, digits, spaces and ._+-, "
                "starting with a letter or digit"
            )
        return name

    @field_validator("providers", mode="before")
    @classmethod
    def _differ_by_more_than_case(cls, given: Any) -> Any:
        if isinstance(given, dict) and len({str(name).lower() for name in given}) < len(given):
            raise ValueError("two names differ only in letter case. Rename one")
        return given

    @property
    def all_models(self) -> list[ModelSettings]:
        """With each combination of a `vary` table as a model of its own."""
        return [one for model in self.models for one, _ in model.expanded()]

    @property
    def built_in(self) -> dict[str, TaskSettings]:
        """The tables of built-in tasks that it has."""
        return {name: value for name, value in self if isinstance(value, TaskSettings)}


def manifest_model(sections: Mapping[str, type[TaskSettings]]) -> type[Manifest]:
    """The schema with a top-level table for each of these tasks."""
    return _with_sections(tuple(sections.items()))


@cache
def _with_sections(sections: tuple[tuple[str, type[TaskSettings]], ...]) -> type[Manifest]:
    tables: dict[str, Any] = {name: (settings | None, None) for name, settings in sections}
    return create_model("Manifest", __base__=Manifest, **tables)


def run_name(file: Path) -> str:
    """The name of a manifest that gives none."""
    return re.sub(r"[^\w .+-]+", "-", file.stem)[:60].strip(" .+-") or "run"


def resolve_path(folder: Path, given: str) -> Path:
    """A path written in a manifest that lies in `folder`, on any system."""
    path = Path(given.replace("\\", "/"))
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


ManifestSource = str | PathLike[str] | Mapping[str, Any]
Location = tuple[int | str, ...]
ModelT = TypeVar("ModelT", bound=BaseModel)

_OTHER_WORDS_FOR_ID = ("model", "model_id", "model_name")

_HOMES: list[tuple[Container[str], str]] = [
    (Manifest.model_fields, "at the top of the file, above every [table]"),
    (TaskSettings.model_fields, "in a task's table"),
    (ModelSettings.model_fields, "in a [[models]] table"),
    (ProviderSettings.model_fields, "in the model's [providers.NAME] table"),
    (["conversation"], 'with a chain in `strategies`, as in { name = "...", conversation = true }'),
]
_SYNTAX_HINTS = (
    (r"[“”‘’]", 'Use straight quotes (") in place of curly ones'),
    (r"[\u200b\ufeff]", "The line holds an invisible character; type it again"),
    (r"=\s*\d+,\d", "Write decimals with a point and no thousands commas, as in 0.5 or 10_000"),
    (r'"[^"]*\\', "Write a path with / or inside single quotes"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case"),
    (r"=\s*\[.*;", "Separate a list's entries with commas"),
    (r"=\s*\[?\s*[A-Za-z]", "Put text in quotes"),
    (r"^[^=\[]*$", "Write `key = value`, or start a comment with #"),
)


@dataclass(frozen=True, slots=True)
class ManifestFile:
    manifest: Manifest
    folder: Path
    """What its paths are relative to."""
    name: str
    """How messages refer to it."""
    is_bundled: bool = False
    """Whether it comes from a bundle, which holds no local model's files."""

    @property
    def path(self) -> Path | None:
        """None if the manifest was a dict."""
        path = self.folder / Path(self.name).name
        return path if path.is_file() else None


def load_manifest(
    source: ManifestSource,
    sections: Mapping[str, type[TaskSettings]],
    problems: Problems,
    replacing: Mapping[str, Any] | None = None,
) -> ManifestFile:
    """Raises all that breaks the schema, together with what `problems` already holds.

    `sections` has the settings of the tasks that have a top-level table. `replacing` has top-level
    keys that take the place of the manifest's own.
    """
    if isinstance(source, Mapping):
        name, folder, content = "manifest", Path.cwd(), _plain(source)
    else:
        if not (path := find_manifest(given := expanded(source))):
            known = [*_shipped_manifests(), *map(str, given.parent.glob("*.toml"))]
            raise InputError(f"{given}: no such manifest. {did_you_mean(str(given), known)}")
        name, folder, content = str(path), path.absolute().parent, _parse(path)
        if "name" not in map(str.lower, content):
            content["name"] = run_name(path)
    if replacing:
        kept = {key: value for key, value in content.items() if str(key).lower() not in replacing}
        content = kept | _plain(replacing)
    manifest = _validated(manifest_model(sections), content, f"{name}: ", problems)
    return ManifestFile(manifest, folder, name)


def load_table(model: type[ModelT], content: Mapping[str, Any], place: str) -> ModelT:
    """One table, whose mistakes are all raised together. `place` is the table's dotted name."""
    return _validated(model, _plain(content), f"{place}.", Problems())


def _validated(model: type[ModelT], content: Any, prefix: str, problems: Problems) -> ModelT:
    try:
        return model.model_validate(content)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    unknown = (error["loc"] for error in errors if error["type"] == "extra_forbidden")
    hints = {location: _hint(model, location) for location in unknown}
    for error in errors:
        location = error["loc"]
        if location in hints or not _follows_from(error, errors, hints):
            problem = f"unknown key. {hints[location]}" if location in hints else describe(error)
            problems.add(f"{prefix}{_place(location)}".replace(".top level", "") + f": {problem}")
    raise InputError(*problems.found)


def describe(error: ErrorDetails) -> str:
    """Never quotes free text from the manifest, which may be a misplaced key."""
    kind = error["type"]
    if kind == "missing":
        return "this is required. Add it; `causalsweep init` writes an example."
    if kind == "literal_error":
        close = nearest(str(error["input"]), re.findall(r"'([^']*)'", error["ctx"]["expected"]))
        hint = f" Did you mean {close!r}?" if close else ""
        return f"should be {error['ctx']['expected']}.{hint}"
    if kind == "too_short":
        return "should not be empty."
    if kind == "tuple_type" and error["loc"] == ("models",):
        return "should be a list of tables. Write [[models]], with double brackets."
    if kind in ("model_type", "dict_type"):
        return "should be a table of keys and values."
    message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    sentence = message if message.endswith("?") else f"{message.rstrip('.')}."
    match error["loc"], error["input"]:
        case ("models", _, str(key)), list() if key not in ("name", "max_tokens"):
            return f"{sentence} To try several values, write vary = {{ {key} = [...] }}."
        case _, int() | float() | date() if kind == "string_type":
            return f"{sentence} Put it in quotes."
    return sentence


def _plain(value: Any) -> Any:
    """A copy in TOML's own types."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | BaseModel):
        return [_plain(item) for item in value]
    return fspath(value) if isinstance(value, PathLike) else value


def find_manifest(path: Path) -> Path | None:
    """The file at `path`, with or without its suffix, or else the shipped one of that name."""
    with suppress(OSError):
        for candidate in (path, Path(f"{path}.toml")):
            if candidate.exists() and not candidate.is_dir():
                return candidate
    return _shipped_manifests().get(str(path).lower())


def _shipped_manifests() -> dict[str, Path]:
    return {found.stem: found for found in shipped("manifests").glob("*.toml")}


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MEGABYTE)
    try:
        try:
            content = tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # from a web page, with its fence or no-break spaces?
            content = tomllib.loads(re.sub(r"(?m)^```\w* *$|\u00a0", " ", text))
        # Dotted keys can nest deeply without the parser recursing, but the copy does.
        return dict(_plain(content))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply. Check that it is the right file.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:500] if place else "="
        hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line))
        raise InputError(f"{path}: not valid TOML: {error}. {next(hints, 'Mend it')}.") from None


def _hint(model: type[BaseModel], location: Location) -> str:
    """What an unknown key was meant to be, or where it belongs."""
    *outer, last = location
    for part in outer:
        if part in model.model_fields:  # the others are positions and the names of providers
            types = (t for t in parts_of(model.model_fields[str(part)].annotation) if isclass(t))
            model = next((table for table in types if issubclass(table, BaseModel)), model)
    key, known = str(last).lower(), [field.alias or n for n, field in model.model_fields.items()]
    if re.search(r"(^|_|api)key$", key):
        return "Keep keys in the environment or .env, and set api_key_env."
    if location[0] == "models" and key == "stop":
        return "It belongs in a task's table, or in `extra_body` if it lists stop sequences."
    for keys, home in _HOMES:
        if key in keys and key not in known:
            return f"It belongs {home}."
    return did_you_mean("id" if key in _OTHER_WORDS_FOR_ID and "id" in known else key, known)


def _follows_from(
    error: ErrorDetails, errors: list[ErrorDetails], hints: dict[Location, str]
) -> bool:
    """A misspelt key is also called missing, and a list whose only entry is wrong too short."""
    at = error["loc"]
    if error["type"] == "missing":
        return any(key[:-1] == at[:-1] and f"{at[-1]!r}?" in hint for key, hint in hints.items())
    inside = (other for other in errors if other is not error and other["loc"][: len(at)] == at)
    return error["type"] == "too_short" and any(inside)


def _place(location: Location) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    return "".join(parts).lstrip(".").removesuffix(".[key]") or "top level"

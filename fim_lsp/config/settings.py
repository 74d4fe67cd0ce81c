"""Declares and loads the settings. The flags are generated from `Settings`, and the docs are checked against it."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, field

from fim_lsp.common.storage import get_config_path
from fim_lsp.privacy.allowed_paths import ALLOWED_PATHS, validate_allowed_paths
from fim_lsp.prompt.templates import FimOrder, FimTemplate, load_templates

_URL_PATTERN = re.compile(
    r"(https?://([^\s/@]+@)?([\w.-]+|\[[\da-f:.]+\])(:(?P<port>\d{1,5}))?(/[^\s?#]*)?)?", re.ASCII | re.IGNORECASE
)
_MAX_PORT = 65_535
_TYPE_DESCRIPTIONS = {"string": "text", "boolean": "true or false", "integer": "a whole number", "number": "a number"}
_TABLE_DESCRIPTIONS = {"languages": "language ids, each true or false", "families": "prompt formats by name"}


class Settings(msgspec.Struct, frozen=True):
    enabled: Annotated[bool, Meta(description="Suggest at all. Off, the model is not loaded.")] = True
    languages: Annotated[
        dict[str, bool], Meta(description='Turns suggestions on or off by language id. "*" stands for the rest.')
    ] = {}
    model: Annotated[
        str,
        Meta(description="A hub id, or a directory that starts with / ~ or a dot. Empty: the device's default."),
    ] = ""
    adapter: Annotated[
        str,
        Meta(
            description="auto: the adapter that is switched on for the file's workspace. Or none, or a PEFT directory."
        ),
    ] = "auto"
    device: Annotated[
        Literal["auto", "cuda", "mps", "cpu"],
        Meta(description="Where the model runs. auto: cuda if available, else mps, else cpu."),
    ] = "auto"
    threads: Annotated[
        int, Meta(ge=0, le=256, description="CPU threads. 0: one for each available core, at most 6.")
    ] = 0
    prompt_cache_mb: Annotated[
        int,
        Meta(
            ge=0,
            le=65_536,
            description="Memory for the prefix cache, which makes a return to an earlier cursor position fast.",
        ),
    ] = 224
    idle_seconds: Annotated[
        int, Meta(ge=1, le=604_800, description="The model is unloaded after this many seconds without a request.")
    ] = 900
    cache_folder: Annotated[
        str, Meta(description="The directory for weights that were converted for this CPU. Empty: the user's cache.")
    ] = ""
    work_ahead: Annotated[
        Literal["plugged-in", "always", "never"],
        Meta(
            description="When to prefetch: prefill at the cursor and compute likely next suggestions "
            "before they are requested."
        ),
    ] = "plugged-in"
    layout: Annotated[
        Literal["auto", FimOrder],
        Meta(
            description="The prompt's segment order. auto: the result of `fim-lsp models tune`, or else the family's."
        ),
    ] = "auto"
    family: Annotated[str, Meta(description="The model's prompt format. Empty: detected from the model.")] = ""
    families: Annotated[dict[str, Any], Meta(description="Further prompt formats, by name.")] = {}
    prefix_tokens: Annotated[
        int, Meta(ge=32, le=2048, description="The approximate token budget for the text before the cursor.")
    ] = 320
    suffix_tokens: Annotated[
        int, Meta(ge=16, le=1024, description="The approximate token budget for the text after the cursor.")
    ] = 256
    similar_tokens: Annotated[
        int, Meta(ge=0, le=1024, description="The approximate token budget for similar code from any file.")
    ] = 384
    signature_tokens: Annotated[
        int, Meta(ge=0, le=1024, description="The approximate token budget for signatures from imported files.")
    ] = 128
    edit_tokens: Annotated[
        int, Meta(ge=0, le=1024, description="The approximate token budget for your recent edits.")
    ] = 96
    primer_tokens: Annotated[
        int, Meta(ge=0, le=4096, description="The approximate token budget for the project's .fimprimer.")
    ] = 256
    other_files: Annotated[bool, Meta(description="Take context from the project's other files.")] = True
    min_probability: Annotated[
        float,
        Meta(ge=0, le=1, description="An automatic suggestion ends where it is less likely than this to be right."),
    ] = 0.4
    blocks: Annotated[
        bool, Meta(description="Suggest whole blocks automatically, where they are likely to be right.")
    ] = True
    max_tokens: Annotated[
        int,
        Meta(
            ge=1,
            le=1024,
            description="The longest invoked suggestion, in tokens. "
            "Automatic ones also stop at 24 tokens for a line and 64 for a block.",
        ),
    ] = 256
    comments: Annotated[bool, Meta(description="Suggest automatically inside comments.")] = True
    follow_ups: Annotated[
        bool,
        Meta(description="After a change, suggest next edits to the code and documentation that it made outdated."),
    ] = True
    follow_up_probability: Annotated[
        float, Meta(ge=0, le=1, description="A next edit is suggested if it is at least this likely to be right.")
    ] = 0.45
    prose_model: Annotated[
        str, Meta(description="A T5 that updates docstrings, comments and Markdown: a hub id or a directory.")
    ] = ""
    statistics: Annotated[bool, Meta(description="Count suggestions on this machine, for `fim-lsp stats`.")] = True
    log_requests: Annotated[
        bool, Meta(description="Log each request's token counts, times and outcome. No code is logged.")
    ] = False
    engine_url: Annotated[
        str, Meta(description="A server to run the model. Your code is sent there. Empty: it runs on this machine.")
    ] = field(default="", name="engine.url")
    engine_kind: Annotated[
        Literal["vllm", "sglang", "llama.cpp", "ollama"], Meta(description="The program at `engine.url`.")
    ] = field(default="vllm", name="engine.kind")
    engine_model: Annotated[str, Meta(description="That server's name for the model, if it has several.")] = field(
        default="", name="engine.model"
    )
    engine_timeout_seconds: Annotated[
        float, Meta(ge=0.1, le=600, description="How long that server may take for a token, the first included.")
    ] = field(default=10.0, name="engine.timeout_seconds")


class _SettingsSource(NamedTuple):
    # Names the source in error messages.
    label: str
    values: Any
    # Relative paths in `values` are resolved against this directory.
    base_directory: Path = Path()
    is_config_file: bool = False
    # Every value is a string that must be parsed.
    is_command_line: bool = False


def load_settings(*, editor: Any = None, flags: Mapping[str, str] | None = None) -> tuple[Settings, list[str]]:
    """Load the config file, override it with the `editor` options and then `flags`, and return any error messages.

    An invalid value is skipped and reported. An unreadable config file disables suggestions, since its settings may
    have excluded some code from the model.
    """
    config_path = get_config_path()
    errors: list[str] = []
    try:
        file_values = tomllib.loads(config_path.read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        file_values = {}
    except (OSError, ValueError) as error:
        file_values = None
        errors.append(f"Cannot read {config_path}: {error}.")

    values: dict[str, Any] = {}
    for source in (
        _SettingsSource(str(config_path), file_values, config_path.parent, is_config_file=True),
        _SettingsSource("the editor's settings", editor),
        _SettingsSource("flags", flags, is_command_line=True),
    ):
        errors += _merge_source(values, source)
    if file_values is None:
        values["enabled"] = False

    family_names = list(load_templates(values.get("families", {})))
    if values.get("family", "") not in ("", *family_names):
        family = values.pop("family")
        errors.append(f"Bad setting `family`: it is {family!r}, but must be one of {', '.join(family_names)}.")
    if values.get("engine.url") and os.path.isabs(values.get("adapter", "")):
        adapter_path = values.pop("adapter")
        errors.append(f"Bad setting `adapter`: {adapter_path} cannot be used by the server at `engine.url`.")
    return msgspec.convert(values, Settings), errors


def _merge_source(values: dict[str, Any], source: _SettingsSource) -> list[str]:
    """Merge the valid settings of `source` into `values`, and return an error message for each invalid one."""
    # Lua serializes an empty table as an empty list.
    if not source.values:
        return []
    if not isinstance(source.values, Mapping):
        return [f"{source.label} must be an object that maps settings to values."]
    errors = []
    for name, value in _flatten_engine_table(source.values).items():
        try:
            if name == ALLOWED_PATHS:
                if not source.is_config_file:
                    raise ValueError(f"it can be set only in {get_config_path()}")
                validate_allowed_paths(value)
                continue
            value = _convert_value(name, value, from_string=source.is_command_line)
            _validate_value(name, value)
        except ValueError as error:
            errors.append(f"Bad setting `{name}` in {source.label}: {error}.")
            continue
        if _needs_path_resolution(name, value):
            value = os.path.abspath(Path(source.base_directory, os.path.expanduser(value)))
        if isinstance(value, dict):
            value = values.get(name, {}) | value
        values[name] = value
    return errors


def _needs_path_resolution(name: str, value: Any) -> bool:
    if name in ("model", "prose_model", "adapter"):
        return bool(value.startswith((".", "~")))
    return name == "cache_folder" and bool(value)


def _flatten_engine_table(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a nested `engine` table to dotted names such as `engine.url`. Both forms are accepted."""
    engine_table = values.get("engine")
    if not (isinstance(engine_table, Mapping) or engine_table == []):
        return dict(values)
    other_values = {name: value for name, value in values.items() if name != "engine"}
    return other_values | {f"engine.{name}": value for name, value in dict(engine_table or {}).items()}


def _convert_value(name: str, value: Any, *, from_string: bool) -> Any:
    """Convert `value` to the declared type of the setting `name`, or raise ValueError."""
    types_by_name = {info.encode_name: info.type for info in msgspec.structs.fields(Settings)}
    if name not in types_by_name:
        similar_names = get_close_matches(name, types_by_name, n=1)
        hint = f" (did you mean `{similar_names[0]}`?)" if similar_names else ""
        raise ValueError(f"there is no such setting{hint}")
    json_type = get_settings_schema()[name].get("type")
    parsed_value = value
    try:
        if json_type == "object":
            if from_string:
                parsed_value = json.loads(value)
            elif value == []:  # an empty Lua table
                parsed_value = {}
            return msgspec.convert(parsed_value, types_by_name[name])
        if json_type == "number" and from_string:
            parsed_value = float(value)
        return msgspec.convert(parsed_value, types_by_name[name], strict=not from_string)
    except (ValueError, msgspec.ValidationError):
        raise ValueError(f"it is {value!r}, but must be {describe_allowed_values(name)}") from None


def _validate_value(name: str, value: Any) -> None:
    """Raise ValueError if `value` violates a constraint that the declared type of `name` does not express."""
    if name == "engine.url":
        match = _URL_PATTERN.fullmatch(value)
        if not match or int(match["port"] or 0) > _MAX_PORT:
            # The message omits the value, since a URL may contain a password.
            raise ValueError("it must be a URL such as http://host:8000")
    elif name == "adapter":
        is_path = value.startswith((".", "~")) or os.path.isabs(value)
        if value not in ("auto", "none") and not is_path:
            raise ValueError(f"it is {value!r}, but must be auto, none, or a directory that starts with / ~ or a dot")
    elif name == "families":
        for family_name, fields in value.items():
            try:
                msgspec.convert(fields, FimTemplate)
            except msgspec.ValidationError as error:
                raise ValueError(f"in {family_name}: {error}") from None


@cache
def get_settings_schema() -> dict[str, dict[str, Any]]:
    """Return the JSON schema of each setting, with its description and default, by setting name."""
    return msgspec.json.schema(Settings)["$defs"]["Settings"]["properties"]


def describe_allowed_values(name: str) -> str:
    """Describe the valid values of the setting `name`, for error messages and the table in docs/settings.md."""
    schema = get_settings_schema()[name]
    if "enum" in schema:
        return "one of " + ", ".join(schema["enum"])
    if schema["type"] == "object":
        return f"a table of {_TABLE_DESCRIPTIONS[name]}"
    value_range = f" from {schema['minimum']} to {schema['maximum']}" if "minimum" in schema else ""
    return _TYPE_DESCRIPTIONS[schema["type"]] + value_range

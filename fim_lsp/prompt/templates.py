"""The FIM templates of model families, and the selection of the template for a loaded model."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert
from msgspec.structs import replace

from fim_lsp.engine.protocol import ReadyStatus

FimOrder = Literal["psm", "spm", "anchored", "suffix-first"]
NonEmptyString = Annotated[str, Meta(min_length=1)]
# An item with a placeholder is text. Any other item is the name of a special token.
SegmentPattern = tuple[NonEmptyString, ...]
PLACEHOLDER_PATTERN = re.compile(r"\{(repository|path|text)\}")


class FimTemplate(Struct, frozen=True, forbid_unknown_fields=True):
    """The field names are the keys of a family in families.toml and in the `families` setting."""

    prefix: NonEmptyString
    suffix: NonEmptyString
    middle: str = ""
    start: str = ""
    # Accuracy is near zero in an order that the model was not trained on. To the model, `anchored` is plain PSM.
    layout: FimOrder = "anchored"
    space_before_prefix: bool = False
    stop: tuple[NonEmptyString, ...] = ()
    # The multi-file format: the repository's header, each context file, and the current file's header.
    repository: SegmentPattern = ()
    file: SegmentPattern = ("{text}",)
    this_file: SegmentPattern = ()
    path_in_prefix: bool = False
    # Several families have the same sentinels. These fields distinguish them; `named` is a model name regex.
    named: str = ""
    model_types: tuple[str, ...] = ()
    vocabulary_size: int = 0
    # The hub id of the tokenizer, for a remote engine that reports only its own name for the model.
    tokenizer: str = ""

    def __post_init__(self) -> None:
        if not self.middle and self.layout != "suffix-first":
            raise ValueError("without `middle`, `layout` must be suffix-first")
        if "{text}" not in "".join(self.file):
            raise ValueError("`file` must contain {text}")
        try:
            re.compile(self.named)
        except re.error as error:
            raise ValueError(f"`named` is not a regular expression: {error}") from None

    @property
    def sentinels(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.prefix, self.suffix, self.middle)))

    @property
    def file_special_tokens(self) -> set[str]:
        items = self.repository + self.file + self.this_file
        return {item for item in items if not PLACEHOLDER_PATTERN.search(item)}

    @property
    def special_tokens(self) -> set[str]:
        """All the special tokens that the template names. Each of them stops generation."""
        return {*self.sentinels, *self.file_special_tokens, *self.stop, self.start} - {""}


def load_templates(user_families: Mapping[str, Any], selected_family: str = "") -> dict[str, FimTemplate]:
    """Return the templates by family name, `user_families` before the built-in ones, or only `selected_family`."""
    templates = {name: convert(fields, FimTemplate) for name, fields in user_families.items()}
    for name, template in _load_builtin_templates().items():
        templates.setdefault(name, template)
    if selected_family:
        return {selected_family: templates[selected_family]}
    return templates


def select_template(
    status: ReadyStatus, user_families: Mapping[str, Any], selected_family: str = ""
) -> tuple[str, FimTemplate]:
    """Return the name and template of the family that best matches the loaded model.

    If the model's tokenizer lacks the template's start token or file tokens, the returned template omits them.
    """
    available_tokens = set(status.special_tokens)
    model_name = PurePath(status.model).name

    def compute_match_rank(name: str, template: FimTemplate) -> tuple[bool, ...]:
        """The criteria are in order of priority."""
        matches_name = bool(template.named and re.search(template.named, model_name, re.IGNORECASE))
        return (
            name in user_families and (matches_name or not template.named),
            name not in user_families,
            matches_name,
            template.vocabulary_size in (0, status.vocabulary_size),
            template.vocabulary_size > 0,
            status.model_type in template.model_types,
            bool(template.file_special_tokens) and available_tokens >= template.file_special_tokens,
            not available_tokens.isdisjoint(template.stop),
        )

    templates = load_templates(user_families, selected_family)
    compatible_names = [name for name in templates if available_tokens.issuperset(templates[name].sentinels)]
    family_name = max(compatible_names, key=lambda name: compute_match_rank(name, templates[name]))
    template = templates[family_name]
    if not available_tokens >= template.file_special_tokens:
        template = replace(template, repository=(), file=("{text}",), this_file=(), path_in_prefix=False)
    if template.start not in available_tokens:
        template = replace(template, start="")
    return family_name, template


@cache
def _load_builtin_templates() -> dict[str, FimTemplate]:
    toml_text = files(__package__).joinpath("families.toml").read_text("utf-8")
    return convert(tomllib.loads(toml_text), dict[str, FimTemplate])

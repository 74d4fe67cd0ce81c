"""Builds a model's FIM prompt from a window and its retrieved context."""

from collections.abc import Iterator
from dataclasses import dataclass

from fim_lsp.completion.prompt_budget import compute_context_token_budget
from fim_lsp.completion.window.prompt_window import RedactedWindow
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import ReadyStatus
from fim_lsp.models.special_tokens import Prompt
from fim_lsp.privacy.redaction import RedactedText
from fim_lsp.prompt.segment_order import PromptParts, assemble_prompt
from fim_lsp.prompt.templates import FimOrder, FimTemplate, select_template
from fim_lsp.prompt.token_budget import estimate_token_count
from fim_lsp.prompt.tuned_orders import load_tuned_orders
from fim_lsp.retrieval.retriever import RetrievedContext


@dataclass(frozen=True)
class PromptBuilder:
    """The FIM template, segment order and context budget of one model."""

    family_name: str
    template: FimTemplate
    order: FimOrder
    # In estimated tokens. None if all the context that the settings allow fits in the model's `max_model_len`.
    context_token_budget: int | None

    @classmethod
    def for_model(cls, status: ReadyStatus, settings: Settings) -> "PromptBuilder":
        family_name, template = select_template(status, settings.families, settings.family)
        if not template.middle:
            order = template.layout
        elif settings.layout == "auto":
            order = load_tuned_orders().get(status.model, template.layout)
        else:
            order = settings.layout
        return cls(family_name, template, order, compute_context_token_budget(settings, status.max_model_len))

    def build_prompt(self, window: RedactedWindow, context: RetrievedContext) -> tuple[Prompt, str]:
        """Return the prompt and the forced prefix."""
        context_files = context.files
        if self.context_token_budget is not None:
            context_files = list(_select_files_within_budget(self.context_token_budget, context_files))
        parts = PromptParts(
            window.prefix, window.suffix, window.anchor, context_files, context.repository, context.path
        )
        return assemble_prompt(self.template, self.order, parts)


def _select_files_within_budget(
    token_budget: int, files: list[tuple[str, RedactedText]]
) -> Iterator[tuple[str, RedactedText]]:
    for path, text in files:
        token_count = estimate_token_count(path + text)
        if token_count <= token_budget:
            token_budget -= token_count
            yield path, text

"""The completion pipeline: select a window, build the prompt, stream the output, apply stop rules, postprocess."""

import re
from functools import lru_cache, partial

from msgspec.structs import replace

from fim_lsp.completion.cache import CompletionCache, CompletionCandidate
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.engine_requests import build_engine_request
from fim_lsp.completion.generation import CandidateGenerator, GenerationOutput
from fim_lsp.completion.postprocess.deduplication import postprocess_and_deduplicate
from fim_lsp.completion.postprocess.placeholder import has_placeholder, truncate_at_placeholder
from fim_lsp.completion.postprocess.syntax_validation import SyntaxValidator
from fim_lsp.completion.postprocess.truncation import ConfidenceConfig
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.completion.result import CompletionResult, CompletionStats, EmptyReason
from fim_lsp.completion.window.fallback_windows import FallbackWindowSelector
from fim_lsp.completion.window.prompt_window import PromptWindow
from fim_lsp.completion.window.selector import RefreshPolicy, WindowSelector
from fim_lsp.config.settings import Settings
from fim_lsp.document.open_document import OpenDocument
from fim_lsp.engine.protocol import (
    CharacterProbability,
    Engine,
    FinishReason,
    GenerationRequest,
    NextCharactersRequest,
    RequestStats,
)
from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.retrieval.project import Project
from fim_lsp.retrieval.retriever import ContextRetriever, get_text_near_cursor
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.tree import SyntaxTree


class CompletionPipeline:
    """Computes inline completions for one document. Several requests may run concurrently."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        path: str,
        language_id: str = "",
        project: Project | None = None,
        document: OpenDocument | None = None,
    ) -> None:
        """If the file is open in an editor, `document` provides its shared syntax tree and exclusion policy."""
        language = detect_language(path, language_id)
        self._engine = engine
        self._settings = settings
        self.exclusion_policy = document.exclusion_policy if document else ExclusionPolicy(path, language_id)
        self._tree = document.syntax_tree if document else SyntaxTree(language)
        self._retriever = ContextRetriever(project, path, language, settings)
        self._window_selector = WindowSelector(language, settings, self._tree, self._retriever)
        self._fallback_selector = FallbackWindowSelector(language, settings, self._tree)
        self._cache = CompletionCache()
        self._get_prompt_builder = lru_cache(1)(partial(PromptBuilder.for_model, settings=settings))

    async def complete(self, context: CompletionContext) -> CompletionResult:
        stats = CompletionStats(context.trigger)
        if context.trigger is not Trigger.PREFETCH:
            self._retriever.pause_indexing()

        with stats.measure_stage("window"):
            source_window = self._select_window(context)
        if isinstance(source_window, EmptyReason):
            return CompletionResult(stats, empty_reason=source_window)
        window = source_window.redacted

        with stats.measure_stage("cache"):
            cached_candidate = None if context.trigger is Trigger.INVOKED else self._cache.find_completion(window)
        if cached_candidate is not None:
            stats.is_cache_hit = True
            completions = postprocess_and_deduplicate(window, [cached_candidate])
            return CompletionResult(stats, completions, None if completions else _get_empty_reason(cached_candidate))

        with stats.measure_stage("prompt"):
            request, is_redacted = await self._build_request(context, source_window)

        with stats.measure_stage("generation"):
            output, stats.engine_requests = await self._generate_candidates(context, window, request)

        with stats.measure_stage("postprocess"):
            candidates = output.candidates
            if is_redacted:
                candidates = [truncate_at_placeholder(candidate, window.line_prefix) for candidate in candidates]
            if output.finish_reason is not FinishReason.ABORT:
                for candidate in reversed(candidates):
                    self._cache.add_completion(window, candidate)
            completions = postprocess_and_deduplicate(window, candidates)

        if completions:
            empty_reason = None
        elif candidates[0] != output.candidates[0]:
            empty_reason = EmptyReason.REDACTION_PLACEHOLDER
        else:
            empty_reason = _get_empty_reason(candidates[0], output.finish_reason)
        return CompletionResult(stats, completions, empty_reason, request, output.truncation_candidates)

    async def predict_next_keystrokes(self, context: CompletionContext) -> list[CharacterProbability]:
        """Return the likely next characters, most probable first."""
        return await self._prefill_prompt(context)

    async def prefill_full_prompt(self, context: CompletionContext) -> None:
        """Refresh stale retrieved context, and prefill the full prompt at low priority."""
        full_prompt_context = CompletionContext(context.text_before, context.text_after, Trigger.AUTOMATIC)
        await self._prefill_prompt(full_prompt_context, RefreshPolicy.ON_INDEX_CHANGE_OR_CURSOR_MOVE)

    def clear_cache(self) -> None:
        self._cache = CompletionCache()

    async def wait_until_engine_ready(self) -> None:
        await self._engine.wait_until_ready()

    def is_line_complete(self, context: CompletionContext) -> bool:
        """Whether the cache has a complete (not truncated) completion for `context`."""
        window = self._select_window(context)
        if isinstance(window, EmptyReason):
            return False
        completion = self._cache.find_completion(window.redacted)
        return completion is not None and completion.is_complete

    def _select_window(
        self, context: CompletionContext, refresh_policy: RefreshPolicy | None = None
    ) -> PromptWindow | EmptyReason:
        """Return the unredacted window, or the reason why no request may be sent for `context`."""
        if self.exclusion_policy.get_exclusion_reason(context.text_before + context.text_after):
            return EmptyReason.EXCLUDED_FILE
        if refresh_policy is None:
            # New retrieved context needs a full prefill, which is left to the prefetch if one follows.
            is_prefetch_pending = context.trigger.allows_fallback_prompt
            refresh_policy = RefreshPolicy.NEVER if is_prefetch_pending else RefreshPolicy.ON_INDEX_CHANGE
        window = self._window_selector.select_window(context.text_before, context.text_after, refresh_policy)
        if window.is_cursor_in_secret:
            return EmptyReason.CURSOR_IN_SECRET
        if context.trigger is Trigger.INVOKED:
            return window
        if re.match(r"\w", window.auto_closed_characters + window.line_suffix, re.ASCII):
            return EmptyReason.CURSOR_BEFORE_WORD
        if window.enclosing_literal and window.enclosing_literal.syntax.is_comment and not self._settings.comments:
            return EmptyReason.CURSOR_IN_COMMENT
        return window

    async def _build_request(self, context: CompletionContext, window: PromptWindow) -> tuple[GenerationRequest, bool]:
        """Return the engine request, and whether any of its prompts contains the redaction placeholder."""
        prompt_builder = self._get_prompt_builder(await self._engine.wait_until_ready())
        windows = [window]
        if context.trigger.allows_fallback_prompt:
            windows += self._fallback_selector.select_windows(window, context.text_before, context.text_after)
        self._fallback_selector.record_window(window)
        retrieved_contexts = self._retriever.build_contexts([prompt_window.snippets for prompt_window in windows])
        windows_with_contexts = list(zip(windows, retrieved_contexts, strict=True))
        request = build_engine_request(prompt_builder, self._settings, windows_with_contexts, context.trigger)
        is_redacted = any(map(has_placeholder, windows, retrieved_contexts))
        return replace(request, ngram_lookup_text=self._cache.recent_text), is_redacted

    async def _generate_candidates(
        self, context: CompletionContext, window: PromptWindow, request: GenerationRequest
    ) -> tuple[GenerationOutput, list[RequestStats]]:
        validator = SyntaxValidator(self._tree, window, context.text_before, context.text_after)
        generator = CandidateGenerator(self._engine, window, request, validator)
        if context.trigger is Trigger.INVOKED:
            # A remote server may run requests in series, where an early alternative would delay the main completion.
            early_alternative_count = 0 if self._settings.engine_url else context.max_completion_count - 1
            output = await generator.generate_invoked(context.max_completion_count, early_alternative_count)
        else:
            output = await generator.generate_automatic(await self._build_confidence_config(context, request))
        return output, generator.get_request_stats()

    async def _build_confidence_config(
        self, context: CompletionContext, request: GenerationRequest
    ) -> ConfidenceConfig:
        known_texts = [segment for segment in request.prompt if isinstance(segment, str)]
        known_texts.append(get_text_near_cursor(context.text_before, context.text_after))
        status = await self._engine.wait_until_ready()
        return ConfidenceConfig(
            model_name=status.model,
            min_probability=self._settings.min_probability,
            is_known_identifier=lambda identifier: any(identifier in text for text in known_texts),
        )

    async def _prefill_prompt(
        self, context: CompletionContext, refresh_policy: RefreshPolicy | None = None
    ) -> list[CharacterProbability]:
        """Prefill the prompt of `context` without decoding, and return the next-character probabilities."""
        window = self._select_window(context, refresh_policy)
        if isinstance(window, EmptyReason):
            return []
        request, _ = await self._build_request(context, window)
        return await self._engine.predict_next_characters(
            NextCharactersRequest(request.prompt, request.forced_prefix, request.fallback_prompts)
        )


def _get_empty_reason(candidate: CompletionCandidate, finish_reason: FinishReason | None = None) -> EmptyReason:
    """Return why postprocessing left nothing of `candidate`."""
    if finish_reason is FinishReason.ABORT:
        return EmptyReason.ABORTED
    if candidate.is_complete:
        return EmptyReason.NOTHING_TO_INSERT
    return EmptyReason.TOKEN_LIMIT if finish_reason is FinishReason.LENGTH else EmptyReason.LOW_CONFIDENCE

"""The engine's public interface: requests, outputs, configuration and status.

All the structs are plain data, so they can be serialized between a client and the daemon.
"""

from collections.abc import AsyncGenerator, Callable
from enum import IntEnum, StrEnum
from typing import Protocol

from msgspec import Struct

from fim_lsp.models.metadata import ModelMetadata
from fim_lsp.models.progress import LoadingStatus
from fim_lsp.models.special_tokens import Prompt

# Below this length, a prompt with the default window sizes may not fit.
MIN_USEFUL_MODEL_LEN = 1024


class Priority(IntEnum):
    """The engine's scheduler runs the lowest value first, and resumes the other requests afterwards."""

    INTERACTIVE = 0
    NEXT_EDIT = 1
    PREFETCH = 2


class FinishReason(StrEnum):
    # A special token, a stop string, the end of a single line, or the end of a request that generates nothing.
    STOP = "stop"
    # A probability threshold.
    LOW_CONFIDENCE = "low_confidence"
    # `max_tokens` or `max_model_len`.
    LENGTH = "length"
    # The engine gave the request up. Its output is incomplete and must not be cached.
    ABORT = "abort"


class RequestStats(Struct):
    """Counters of one request. They hold no user text."""

    cached_token_count: int = 0
    prefilled_token_count: int = 0
    generated_token_count: int = 0
    draft_token_count: int = 0
    accepted_draft_token_count: int = 0
    forward_pass_count: int = 0
    used_fallback_prompt: bool = False
    prefill_ms: float = 0.0
    decode_ms: float = 0.0


class GenerationRequest(Struct, frozen=True, tag=True):
    prompt: Prompt
    # The output starts with this text. The engine may tokenize its end together with the generated text.
    forced_prefix: str = ""
    # If False, there is a token boundary at the end of `forced_prefix`.
    token_healing: bool = True
    # If positive, the output may deviate from `forced_prefix`, with its probability multiplied by this weight.
    prefix_mismatch_weight: float = 0.0
    # Text that speculative decoding searches for draft tokens before it searches the prompt.
    ngram_lookup_text: str = ""
    # Generation stops when the cumulative probability of the output would fall below this.
    min_probability: float = 0.0
    # Generation stops at a token that starts a new word and has a lower probability than this.
    min_word_probability: float = 0.0
    max_tokens: int = 64
    single_line: bool = False
    # Every special token ends the output. So does any of these that is not a special token, when generated as text.
    stop_strings: tuple[str, ...] = ()
    # Fill in the runner-up fields of each TextDelta.
    include_runner_up: bool = False
    # Prompts for the same cursor position, best first. One may be used while much of `prompt` is not prefilled.
    fallback_prompts: tuple[Prompt, ...] = ()
    priority: Priority = Priority.INTERACTIVE
    # The prompt will not be sent again, so its KV blocks should not evict others from the prefix cache.
    skip_prefix_cache_write: bool = False


class ScoreRequest(Struct, frozen=True, tag=True):
    prompt: Prompt
    # Continuations of `prompt`, each a pair of context that is not scored and the text to score.
    continuations: tuple[tuple[str, str], ...]
    priority: Priority = Priority.NEXT_EDIT


class NextCharactersRequest(Struct, frozen=True, tag=True):
    """Prefills `prompt`, or one of `fallback_prompts`, and predicts the character that follows `forced_prefix`."""

    prompt: Prompt
    forced_prefix: str = ""
    fallback_prompts: tuple[Prompt, ...] = ()
    priority: Priority = Priority.PREFETCH


class CharacterProbability(Struct, frozen=True, tag=True):
    character: str
    probability: float


class ContinuationScore(Struct, frozen=True, tag=True):
    log_probability: float
    # The summed logprobs of the argmax tokens minus `log_probability`, in nats. 0 if greedy decoding gives this text.
    logprob_gap: float
    # A fixed projection of the last hidden state. See decoding/scoring.py.
    logit_features: tuple[float, ...]


class TextDelta(Struct, frozen=True, tag=True):
    """Streamed output in whole characters. `probability` is cumulative: that of all the output so far."""

    text: str
    probability: float
    # The second most probable text in place of `text`, and the cumulative probability with that text.
    runner_up_text: str = ""
    runner_up_probability: float = 0.0
    # The request's counters so far, since a caller may close the stream before its FinishEvent.
    stats: RequestStats | None = None


class FinishEvent(Struct, frozen=True, tag=True):
    reason: FinishReason
    # The most probable text after the last TextDelta. It shows whether that delta ends at a word boundary.
    next_text: str = ""
    stats: RequestStats | None = None


EngineRequest = GenerationRequest | ScoreRequest | NextCharactersRequest
EngineOutput = TextDelta | ContinuationScore | CharacterProbability | FinishEvent


class RemoteConfig(Struct, frozen=True):
    url: str
    kind: str
    # The server's name for the model. If empty, the model is selected from the server's list.
    model_name: str
    timeout_seconds: float
    # Pairs of a regular expression for model names and the hub id of a model with the same tokenizer.
    tokenizer_patterns: tuple[tuple[str, str], ...]


class EngineConfig(Struct, frozen=True):
    """The model to load, and how to run it. An empty `model` selects the default for the device."""

    # The tokenizer must have every FIM sentinel of at least one of these sets.
    sentinel_sets: tuple[tuple[str, ...], ...]
    # Names to treat as special tokens, if the tokenizer has them.
    special_tokens: tuple[str, ...]
    max_model_len: int
    model: str
    device: str
    thread_count: int
    cache_directory: str
    prefix_cache_mb: int
    idle_seconds: int
    # The directory of a PEFT LoRA adapter to merge into the model.
    adapter_path: str = ""
    remote: RemoteConfig | None = None
    # The model is the sequence-to-sequence documentation rewriter, which needs no sentinels.
    is_seq2seq: bool = False


class ReadyStatus(Struct, frozen=True, tag=True):
    model: str
    model_type: str
    vocabulary_size: int
    # The subset of EngineConfig.special_tokens that the tokenizer has.
    special_tokens: tuple[str, ...]
    max_model_len: int
    # For a remote engine, the server's host.
    device: str
    # The dtype of a local backend, or the kind of a remote server.
    backend_name: str
    thread_count: int
    # Warnings for the user, such as each backend that was skipped and the reason.
    notes: tuple[str, ...] = ()
    can_score: bool = False
    # The name of the adapter's directory.
    adapter_name: str = ""

    @classmethod
    def from_metadata(
        cls,
        metadata: ModelMetadata,
        model: str,
        special_tokens: tuple[str, ...],
        max_model_len: int,
        device: str,
        backend_name: str,
    ) -> "ReadyStatus":
        notes = []
        if max_model_len < MIN_USEFUL_MODEL_LEN:
            notes.append(
                f"The model reads only {max_model_len} tokens at once, so a longer prompt gets no suggestion. "
                "Lower `prefix_tokens` and `suffix_tokens`, or give its server a longer context."
            )
        return cls(
            model=model,
            model_type=metadata.model_type,
            vocabulary_size=metadata.vocabulary_size,
            special_tokens=special_tokens,
            max_model_len=max_model_len,
            device=device,
            backend_name=backend_name,
            thread_count=0,
            notes=tuple(notes),
        )

    @property
    def display_name(self) -> str:
        return f"{self.model} + {self.adapter_name}" if self.adapter_name else self.model


class FailedStatus(Struct, frozen=True, tag=True):
    message: str
    # The failure may end without any action by the user, as a network error does.
    is_transient: bool = False


class UnloadedStatus(Struct, frozen=True, tag=True):
    """The model is no longer in memory. The next request loads it again."""


EngineStatus = LoadingStatus | ReadyStatus | UnloadedStatus | FailedStatus


class Engine(Protocol):
    """Any number of requests may be in flight. Those of one priority that share a prefix share forward passes."""

    async def wait_until_ready(self) -> ReadyStatus:
        """Wait until the model is loaded. Raise UserError if loading fails."""

    def generate(self, request: GenerationRequest) -> AsyncGenerator[TextDelta | FinishEvent, None]:
        """Stream TextDeltas, then one FinishEvent. Closing the stream aborts the request."""

    async def predict_next_characters(self, request: NextCharactersRequest) -> list[CharacterProbability]:
        """Return printable ASCII characters, the most probable first. Cancelling the task aborts the request."""

    async def score_continuations(self, request: ScoreRequest) -> list[ContinuationScore]:
        """Return a score for each continuation, or fewer if the engine gave the request up.

        Requires `ReadyStatus.can_score`.
        """

    async def close(self, *, keep_alive: bool = False) -> None:
        """Unload the model, unless other clients use it. With `keep_alive`, unload it only after a grace period."""


EngineFactory = Callable[[EngineConfig, Callable[[EngineStatus], None]], Engine]

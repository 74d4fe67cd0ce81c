"""The ServedModel for a causal language model: turns each request into its decode generator."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from fim_lsp.common.atomic_write import write_atomically
from fim_lsp.common.errors import UserError, is_out_of_memory
from fim_lsp.engine.core.kv_cache_manager import KVCacheManager
from fim_lsp.engine.core.prefix_cache import PrefixCache
from fim_lsp.engine.core.sequence import SequenceRunner
from fim_lsp.engine.decoding.greedy import generate_greedy
from fim_lsp.engine.decoding.interface import EngineOutputStream
from fim_lsp.engine.decoding.next_characters import predict_next_characters
from fim_lsp.engine.decoding.scoring import score_continuations
from fim_lsp.engine.protocol import (
    EngineRequest,
    FinishEvent,
    GenerationRequest,
    ReadyStatus,
    RequestStats,
    ScoreRequest,
    TextDelta,
)
from fim_lsp.models.tokenizer import ModelTokenizer


@dataclass(frozen=True)
class LoadedModel:
    prefix_cache: PrefixCache
    tokenizer: ModelTokenizer
    ready: ReadyStatus
    overflow_record_path: Path

    @cached_property
    def kv_cache_manager(self) -> KVCacheManager:
        return KVCacheManager(self.prefix_cache)

    def generate(self, client_id: object, request: EngineRequest) -> EngineOutputStream:
        stats = RequestStats()
        try:
            for output in self._start_decoding(client_id, request, stats):
                if isinstance(output, TextDelta | FinishEvent):
                    yield replace(output, stats=replace(stats))
                else:
                    yield output
        except FloatingPointError as error:
            cause = f"{self.ready.display_name} overflowed in {self.ready.backend_name} on {self.ready.device}."
            if self.ready.backend_name != "float16":
                raise UserError(f"{cause} Set another `model` or `device`.") from error
            write_atomically(self.overflow_record_path, self.ready.display_name.encode())
            raise UserError(f"{cause} The next request loads the model again without float16.") from error
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise UserError(
                    f"The {self.ready.device} device is out of memory. Free some, or set a smaller `model`. "
                    "The next request loads the model again, on a device that has enough memory."
                ) from error
            raise

    def _start_decoding(self, client_id: object, request: EngineRequest, stats: RequestStats) -> EngineOutputStream:
        if isinstance(request, GenerationRequest):
            runner = SequenceRunner(self.kv_cache_manager, client_id, request.skip_prefix_cache_write, stats)
            return generate_greedy(runner, self.tokenizer, request)
        if isinstance(request, ScoreRequest):
            runner = SequenceRunner(self.kv_cache_manager, client_id, skip_prefix_cache_write=True, stats=stats)
            return score_continuations(runner, self.tokenizer, request)
        return predict_next_characters(
            SequenceRunner(self.kv_cache_manager, client_id, stats=stats), self.tokenizer, request
        )

    def interrupt(self) -> None:
        self.prefix_cache.model_runner.interrupt()

    def release_client(self, client_id: object) -> None:
        self.kv_cache_manager.release_client(client_id)

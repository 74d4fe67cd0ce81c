"""A LoRA adapter: a peft directory with its weights, and fim-lsp's record of the base model it was trained on."""

from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from msgspec import MsgspecError, Struct, json

from fim_lsp.common.errors import UserError
from fim_lsp.models.shards import list_weight_files

ADAPTER_FORMAT_VERSION = 1
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
TRAINING_RECORD_FILE = "fim-lsp.json"
FINGERPRINT_SAMPLE_COUNT = 8
FINGERPRINT_SAMPLE_BYTES = 1 << 16


class TrainingRecord(Struct, frozen=True):
    """The content of TRAINING_RECORD_FILE. The field names are its JSON keys."""

    format: int
    base: str
    fingerprint: str
    workspace: str
    # In nats per token, on the middle segments of the held-out FIM examples.
    loss_before: float
    loss_after: float
    tokens: int


class PeftConfig(Struct, frozen=True):
    """The fields of ADAPTER_CONFIG_FILE that fim-lsp reads."""

    peft_type: str
    r: int
    lora_alpha: float
    base_model_name_or_path: str | None = None
    fan_in_fan_out: bool = False
    # The ids of the tokens whose rows the adapter replaces or adds, by module name.
    trainable_token_indices: dict[str, list[int]] | None = None
    use_rslora: bool = False
    use_dora: bool = False
    rank_pattern: dict[str, int] | None = None
    alpha_pattern: dict[str, float] | None = None


@dataclass(frozen=True)
class LoraAdapter:
    directory: Path
    config: PeftConfig
    # None if the adapter was not trained by fim-lsp.
    training_record: TrainingRecord | None

    @classmethod
    def from_directory(cls, directory: Path) -> "LoraAdapter":
        record_path = directory / TRAINING_RECORD_FILE
        try:
            config = json.decode((directory / ADAPTER_CONFIG_FILE).read_bytes(), type=PeftConfig)
            record = json.decode(record_path.read_bytes(), type=TrainingRecord) if record_path.exists() else None
        except (OSError, MsgspecError) as error:
            raise UserError(f"Cannot read the adapter {directory}: {error}.") from error
        if record and record.format > ADAPTER_FORMAT_VERSION:
            raise UserError(f"The adapter {directory} is from a newer fim-lsp. Upgrade fim-lsp.")
        is_lora_variant = config.use_rslora or config.use_dora or config.rank_pattern or config.alpha_pattern
        if config.peft_type != "LORA" or is_lora_variant:
            raise UserError(f"The adapter {directory} is not plain LoRA of one rank, which is all that fim-lsp merges.")
        return cls(directory, config, record)

    @property
    def base_model_name(self) -> str:
        if self.training_record:
            return self.training_record.base
        return self.config.base_model_name_or_path or ""

    @property
    def adds_tokens(self) -> bool:
        """If true, `directory` also holds the tokenizer to use."""
        return bool(self.config.trainable_token_indices)

    @property
    def min_vocabulary_size(self) -> int:
        """The number of embedding rows that the adapter's trainable tokens require."""
        token_ids_by_module = self.config.trainable_token_indices or {}
        return max((1 + max(token_ids) for token_ids in token_ids_by_module.values()), default=0)

    def validate_base_model(self, model: str, model_directory: Path) -> None:
        """Raise UserError unless the adapter was trained on `model`.

        With a training record the weights are compared, so a moved copy passes and another revision fails.
        Without one, the names are compared.
        """
        has_same_name = self.base_model_name == model
        if self.training_record:
            is_compatible = self.training_record.fingerprint == compute_weights_fingerprint(model_directory)
        else:
            is_compatible = has_same_name
        if not is_compatible:
            trained_on = "other weights of that name" if has_same_name else self.base_model_name
            raise UserError(
                f"the adapter {self.directory} was trained on {trained_on}. Train it again, or disable it with "
                "`fim-lsp adapters off` or the setting `adapter`"
            )


def compute_weights_fingerprint(model_directory: Path) -> str:
    """Return the SHA-256 of evenly spaced samples of each weight file."""
    digest = sha256()
    for path in list_weight_files(model_directory):
        with path.open("rb") as file:
            for sample_index in range(FINGERPRINT_SAMPLE_COUNT):
                file.seek(path.stat().st_size * sample_index // FINGERPRINT_SAMPLE_COUNT)
                digest.update(file.read(FINGERPRINT_SAMPLE_BYTES))
    return digest.hexdigest()

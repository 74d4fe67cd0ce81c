"""The hyperparameters of a Llama-like model that the native backends support."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class ModelConfig:
    model_type: str
    layer_count: int
    hidden_size: int
    head_count: int
    kv_head_count: int
    head_dim: int
    norm_epsilon: float
    rope_theta: float
    attention_scale: float
    embedding_scale: float
    residual_scale: float
    logit_scale: float

    def compute_rope_cos_sin(self, position_count: int) -> "NDArray[np.float32]":
        """Return RoPE's cosines and sines, with shape [position_count, head_dim / 2, 2]."""
        # Imported here, because the server imports this module at startup.
        import numpy as np

        frequencies = self.rope_theta ** -(np.arange(0, self.head_dim, 2) / self.head_dim)
        angles = np.outer(range(position_count), frequencies)
        return np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)

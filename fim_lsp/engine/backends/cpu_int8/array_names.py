"""The names of a converted model's arrays.

Each is the stem of a .npy file in users' caches. Changing one requires a new `weight_store.FORMAT_VERSION`.
"""

EMBEDDING_ARRAY = "embedding"
INTERMEDIATE_SIZE_ARRAY = "hidden_width"
STAMP_ARRAY = "stamp"
PROBE_ARRAY = "probe"

# Each maps a field name, of Int8Model and of QuantizedLinear, to its part of an array name.
_LINEAR_PREFIXES = {
    "qkv": "qkv",
    "attention_out": "attention_out",
    "gate_up": "gate_up",
    "down": "down",
    "lm_head": "head",
}
_FIELD_SUFFIXES = {"packed_weights": "words", "scales": "scales", "biases": "biases"}


def get_linear_array_names(linear_name: str) -> dict[str, str]:
    """Return the array name for each QuantizedLinear field of the Int8Model field `linear_name`."""
    return {field: f"{_LINEAR_PREFIXES[linear_name]}.{suffix}" for field, suffix in _FIELD_SUFFIXES.items()}

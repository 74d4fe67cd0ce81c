"""Converts Granite to a GGUF file, for llama-server and Ollama."""

import json

import gguf
import numpy as np

from fim_lsp.models.checkpoint import Checkpoint
from fim_lsp.models.weight_fusion import FusedWeights


def write_gguf(model_directory, output_path):
    """Write the fused weights, whose channels are already in llama.cpp's order.

    The layers' norm weights are fused into the projections, so the file's are constant.
    """
    checkpoint = Checkpoint.from_directory(model_directory)
    config = checkpoint.config
    weights = FusedWeights(checkpoint)
    sqrt_hidden_size = config.hidden_size**0.5
    writer = gguf.GGUFWriter(output_path, "granite")
    _add_tokenizer(writer, json.loads((model_directory / "tokenizer.json").read_bytes()))

    _add_quantized_matrix(writer, "token_embd", weights.embedding)
    writer.add_tensor("output_norm.weight", weights.final_norm_weight.numpy() / np.float32(sqrt_hidden_size))
    query_size = config.head_count * config.head_dim
    kv_size = config.kv_head_count * config.head_dim
    for layer_index in range(config.layer_count):
        qkv, attention_output, gate_up, down = (linear.weight for linear in weights.load_fused_layer(layer_index))
        query, key, value = qkv.split([query_size, kv_size, kv_size])
        gate, up = gate_up.chunk(2)
        matrices = {
            "attn_q": query,
            "attn_k": key,
            "attn_v": value,
            "attn_output": attention_output,
            "ffn_gate": gate,
            "ffn_up": up,
            "ffn_down": down,
        }
        for name, matrix in matrices.items():
            _add_quantized_matrix(writer, f"blk.{layer_index}.{name}", matrix)
        for name in ("attn_norm", "ffn_norm"):
            norm_weight = np.full(config.hidden_size, 1 / sqrt_hidden_size, np.float32)
            writer.add_tensor(f"blk.{layer_index}.{name}.weight", norm_weight)

    writer.add_block_count(config.layer_count)
    writer.add_context_length(32768)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(down.shape[1])
    writer.add_head_count(config.head_count)
    writer.add_head_count_kv(config.kv_head_count)
    writer.add_attention_scale(config.attention_scale)
    writer.add_embedding_scale(config.embedding_scale)
    writer.add_residual_scale(1)
    writer.add_logit_scale(1)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    writer.add_rope_freq_base(config.rope_theta)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_quantized_matrix(writer, name, matrix):
    quantized_matrix = gguf.quantize(matrix.float().numpy(), gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor(f"{name}.weight", quantized_matrix, raw_dtype=gguf.GGMLQuantizationType.Q8_0)


def _add_tokenizer(writer, tokenizer_json):
    special_token_ids = {token["content"]: token["id"] for token in tokenizer_json["added_tokens"]}
    token_ids = tokenizer_json["model"]["vocab"] | special_token_ids
    tokens = sorted(token_ids, key=token_ids.get)
    merges = [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer_json["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in special_token_ids else "NORMAL"] for token in tokens])
    writer.add_token_merges(merges)
    writer.add_eos_token_id(special_token_ids["<|end_of_text|>"])
    writer.add_add_bos_token(False)

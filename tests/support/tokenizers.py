"""Small tokenizers in the styles that model families use, trained on this project's code."""

import json
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

SOURCE_DIRECTORY = Path(__file__).parents[2] / "fim_lsp/syntax"
SOURCE_TEXTS = [path.read_text("utf-8") for path in sorted(SOURCE_DIRECTORY.glob("*.py"))]
# Repeated, so that training creates the tokens that the tests rely on.
REPEATED_TEXTS = ["x = value\n", "x = threshold\n", "if x:\n    else\n        return\n"] * 200


def save_sentencepiece_tokenizer(directory, *, use_metaspace=False, added_tokens=(), base_tokens=()):
    """Save and return a Llama-style tokenizer, in its Metaspace form or its normalizer form.

    `base_tokens` are put in the BPE vocabulary, each with a merge that produces it.
    """
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    lines = "".join(SOURCE_TEXTS + REPEATED_TEXTS + ["< PRE> <PRE x\n"] * 200).split("\n")
    tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=900, show_progress=False))
    trained_model = json.loads(tokenizer.to_str())["model"]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = ["<unk>", "<s>", "</s>", *byte_tokens, *trained_model["vocab"], *base_tokens]
    merges = [tuple(merge) for merge in trained_model["merges"]]
    merges += [(token[:-1], token[-1]) for token in base_tokens if token[:-1] in tokens]
    vocabulary = {token: token_id for token_id, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    if use_metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.add_tokens([AddedToken(name, special=False, normalized=False) for name in added_tokens])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(directory / "tokenizer.json"))
    return tokenizer


def save_starcoder_style_tokenizer(directory):
    """Save and return a tokenizer whose newline tokens include the next line's indentation."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(SOURCE_TEXTS + REPEATED_TEXTS, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(directory / "tokenizer.json"))
    return tokenizer

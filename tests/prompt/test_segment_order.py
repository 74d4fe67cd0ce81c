import pytest

from fim_lsp.prompt.segment_order import PromptParts, assemble_prompt, render_prompt
from fim_lsp.prompt.templates import load_templates

GRANITE_TEMPLATE = load_templates({})["granite-4"]
QWEN_TEMPLATE = load_templates({})["qwen-coder"]


@pytest.mark.parametrize(
    ("order", "expected_prompt", "expected_forced_prefix"),
    [
        ("psm", "<|fim_prefix|>z\na\nb\nc<|fim_suffix|>\nd<|fim_middle|>", ""),
        ("spm", "<|fim_prefix|>z\n<|fim_suffix|>\nd<|fim_middle|>a\nb\n", "c"),
        ("anchored", "<|fim_prefix|>z\na\n<|fim_suffix|>\nd<|fim_middle|>b\n", "c"),
        ("suffix-first", "<|fim_suffix|>\nd<|fim_prefix|>z\na\n<|fim_middle|>b\n", "c"),
    ],
)
def test_each_order_gives_its_prompt_and_forced_prefix(order, expected_prompt, expected_forced_prefix):
    prompt, forced_prefix = assemble_prompt(
        GRANITE_TEMPLATE, order, PromptParts("a\nb\nc", "\nd", 2, [("z.py", "z\n")])
    )
    assert (render_prompt(prompt, ""), forced_prefix) == (expected_prompt, expected_forced_prefix)


def test_path_or_text_that_resembles_a_placeholder_or_special_token_stays_literal():
    prompt, _ = assemble_prompt(
        QWEN_TEMPLATE, "psm", PromptParts("", "", 0, [("<|file_sep|>{text}", "{path}\n")], "{path}", "{0}")
    )
    texts = [segment for segment in prompt if isinstance(segment, str)]
    assert texts == ["{path}\n", "<|file_sep|>{text}\n{path}\n", "{0}\n"]

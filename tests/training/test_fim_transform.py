import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fim_lsp.cli.main import main
from fim_lsp.common.errors import UserError
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.models.special_tokens import SpecialToken
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.syntax.languages import detect_language
from fim_lsp.syntax.tree import SyntaxTree
from fim_lsp.training.base_model import BaseModel
from fim_lsp.training.fim_transform import FimTransform, FimTransformConfig, pack_examples
from tests.datasets.sample_projects import MULTIBYTE_SOURCE
from tests.fakes.scripted_engine import SENTINELS, ScriptedEngine, apply_completion
from tests.support.projects import write_files

TRANSFORM_CONFIG = FimTransformConfig(rate=1, cuts="mixed", layouts=("psm", "spm", "anchored"), length=64, seed=0)
TEXT_FRAGMENTS = [
    "def f(x):\n",
    "    return x",
    "\n",
    "\n\n",
    " ",
    "\t",
    "(",
    "'",
    "é",
    "你好",
    "🎉",
    "\f",
    "\u2028",
    *SENTINELS,
]
TEXT_STRATEGY = st.lists(st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=20), max_size=120).map("".join)


@pytest.fixture(scope="module")
def base_model(granite):
    return BaseModel.from_settings(Settings(device="cpu"), print, include_weights=False)


def create_transform(base_model, **config_overrides):
    return FimTransform(base_model, replace(TRANSFORM_CONFIG, **config_overrides))


def decode_segments(example, base_model):
    """Return the prefix, middle and suffix, decoded only from `example.token_ids`."""
    tokenizer = base_model.tokenizer
    special_tokens_by_id = {tokenizer.special_token_ids[token]: token for token in (*SENTINELS, base_model.end_token)}
    # Each segment is keyed by the special token that starts it. The key of the first is "".
    segments = {"": b""}
    segment_keys = [""]
    for token_id in example.token_ids:
        if token_id in special_tokens_by_id:
            segment_keys.append(special_tokens_by_id[token_id])
        key = segment_keys[-1]
        segments[key] = segments.get(key, b"") + tokenizer.get_token_bytes(token_id)
    assert segment_keys in (["", base_model.end_token], ["", *SENTINELS, base_model.end_token])
    prefix, suffix, middle = (segments.get(sentinel, b"").decode() for sentinel in SENTINELS)
    return segments[""].decode() + prefix, middle, suffix


def run_train_data(capsysbinary, directory, *flags):
    """Run `fim-lsp train data`, and return the parsed rows."""
    assert main(["train", "data", str(directory), "--device", "cpu", "--length", "96", *flags]) == 0
    return [json.loads(line) for line in capsysbinary.readouterr().out.splitlines()]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(TEXT_STRATEGY, st.sampled_from(["characters", "nodes"]), st.sampled_from([0, 0.5, 1]), st.integers(0, 1000))
def test_transformed_examples_fit_in_a_row_and_decode_to_the_source_text(base_model, text, cuts, rate, seed):
    examples = list(create_transform(base_model, cuts=cuts, rate=rate).transform_text("a.py", text, seed))
    assert "".join(segment for example in examples for segment in decode_segments(example, base_model)) == text
    assert all(len(example.token_ids) <= TRANSFORM_CONFIG.length for example in examples)


@pytest.mark.parametrize("rate", [0, 0.5, 1])
def test_fim_rate_is_the_fraction_of_infill_examples(base_model, rate):
    examples = list(create_transform(base_model, rate=rate).transform_text("a.py", MULTIBYTE_SOURCE * 10, 0))
    infill_fraction = sum(example.is_infill for example in examples) / len(examples)
    assert infill_fraction == pytest.approx(rate, abs=0.4 * rate * (1 - rate))


def test_node_split_strategy_masks_entire_syntax_nodes(base_model):
    root = SyntaxTree(detect_language("a.py")).parse_text(MULTIBYTE_SOURCE)
    transform = create_transform(base_model, cuts="nodes", layouts=("psm",))
    byte_offset = 0
    is_entire_node = []
    for example in transform.transform_text("a.py", MULTIBYTE_SOURCE, 0):
        prefix, middle, suffix = (segment.encode() for segment in decode_segments(example, base_model))
        start = byte_offset + len(prefix)
        end = start + len(middle)
        is_entire_node.append(root.named_descendant_for_byte_range(start, end).byte_range == (start, end))
        byte_offset = end + len(suffix)
    # A position between two definitions is in no node that fits in the document.
    assert sum(is_entire_node) > 0.7 * len(is_entire_node)


@pytest.mark.parametrize("layout", ["psm", "spm"])
def test_training_prompt_equals_the_prompt_of_the_completion_pipeline(base_model, layout):
    text = "import math\n\ntotal = math.hypot(wide, high)\nprint(total)\n"
    comparison_count = 0
    for seed in range(20):
        (psm_example,) = create_transform(base_model, layouts=("psm",)).transform_text("a.py", text, seed)
        prefix, middle, suffix = decode_segments(psm_example, base_model)
        if suffix.startswith(")"):
            # The pipeline removes auto-closed brackets from the prompt.
            continue
        (example,) = create_transform(base_model, layouts=(layout,)).transform_text("a.py", text, seed)
        engine = ScriptedEngine("x")
        pipeline = CompletionPipeline(engine, Settings(layout=layout), "a.py")
        apply_completion(pipeline, f"{prefix}$0{suffix}", invoked=True)
        request = engine.requests[0]
        assert example.prompt == request.prompt
        assert example.target == (request.forced_prefix + middle, SpecialToken(base_model.end_token))
        scored_token_ids = example.token_ids[-example.middle_token_count :]
        scored_text = b"".join(map(base_model.tokenizer.get_token_bytes, scored_token_ids)).decode()
        assert scored_text.endswith(middle)
        assert len(scored_text) < len(middle) + 8
        comparison_count += 1
    assert comparison_count > 15


def test_pack_examples_keeps_every_example_intact_and_fills_the_rows(base_model):
    row_length = 128
    transform = create_transform(base_model, length=row_length)
    examples = []
    for index in range(1, 90):
        examples += transform.transform_text(f"{index}.py", MULTIBYTE_SOURCE[: 7 * index], seed=index)
    rows = list(pack_examples(examples, row_length))
    token_counts = [sum(len(example.token_ids) for example in row) for row in rows]
    assert sorted(id(example) for row in rows for example in row) == sorted(map(id, examples))
    assert max(token_counts) <= row_length
    assert sum(token_counts) > 0.85 * row_length * len(rows)


def test_transform_rejects_a_row_length_above_max_model_len(base_model):
    with pytest.raises(UserError, match="maximum sequence length of .* is 32768 tokens"):
        create_transform(base_model, length=40_000)


def test_train_data_depends_on_the_seed_but_not_on_line_endings_or_a_bom(base_model, tmp_path, capsysbinary):
    windows_source = "\ufeff" + MULTIBYTE_SOURCE.replace("\n", "\r\n")
    write_files(tmp_path, {"unix/a.py": MULTIBYTE_SOURCE, "windows/a.py": windows_source})
    rows = run_train_data(capsysbinary, tmp_path / "unix")
    assert rows == run_train_data(capsysbinary, tmp_path / "windows")
    assert rows != run_train_data(capsysbinary, tmp_path / "unix", "--seed", "1")


def test_train_data_text_is_the_decoding_of_input_ids(base_model, tmp_path, capsysbinary):
    write_files(tmp_path, {"a.py": MULTIBYTE_SOURCE})
    special_tokens_by_id = {token_id: token for token, token_id in base_model.tokenizer.special_token_ids.items()}

    def decode_token(token_id):
        if token_id in special_tokens_by_id:
            return render_prompt((SpecialToken(special_tokens_by_id[token_id]),), "").encode()
        return base_model.tokenizer.get_token_bytes(token_id)

    rows = run_train_data(capsysbinary, tmp_path)
    assert rows
    for row in rows:
        assert b"".join(map(decode_token, row["input_ids"])).decode() == row["text"]


def test_train_data_omits_text_if_the_source_contains_a_sentinel_string(base_model, tmp_path, capsysbinary):
    write_files(tmp_path, {"a.py": "MID = '<|fim_middle|>'\n"})
    (row,) = run_train_data(capsysbinary, tmp_path, "--fim-rate", "0")
    assert row["text"] is None
    assert base_model.tokenizer.special_token_ids["<|fim_middle|>"] not in row["input_ids"]


def test_train_data_contains_no_secret_or_excluded_file(base_model, tmp_path, capsysbinary):
    secret = "ghp_" + "canary7f3q" * 4
    files = {
        ".env": "A=canary",
        "secrets.py": "",
        "hidden/a.py": "b = 'canary'\n",
        ".fimignore": "hidden/\n",
        "app.py": f"TOKEN = '{secret}'\n" + MULTIBYTE_SOURCE,
    }
    write_files(tmp_path / "project", files)
    write_files(tmp_path, {"outside.py": "c = 'canary'\n"})
    (tmp_path / "project/link.py").symlink_to(tmp_path / "outside.py")
    text = "".join(row["text"] for row in run_train_data(capsysbinary, tmp_path / "project", "--fim-rate", "0"))
    assert "TOKEN = '***'" in text
    assert "canary" not in text

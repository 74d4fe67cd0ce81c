import json

import pytest
import torch
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

from fim_lsp.engine.backends.huggingface.seq2seq import encode_input
from fim_lsp.models.model_files import resolve_model_directory
from fim_lsp.training.seq2seq import VALIDATION_CHECK_COUNT, _compute_validation_loss, train_seq2seq
from tests.datasets.sample_projects import create_rename_repository
from tests.training.cli_process import run_cli


@pytest.fixture(scope="module")
def tokenizer():
    model_directory = resolve_model_directory("google/flan-t5-small", lambda _: None, include_weights=False)
    return AutoTokenizer.from_pretrained(model_directory)


def create_tiny_t5():
    torch.manual_seed(0)
    config = T5Config(
        d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, dropout_rate=0.0, decoder_start_token_id=0
    )
    return T5ForConditionalGeneration(config)


def test_encode_input_truncates_the_edit_context_and_rejects_overlong_documentation(tokenizer):
    documentation = "update: [0] word </s>" + " word" * 900
    token_ids = encode_input(tokenizer, documentation, "evidence:" + " other" * 900)
    assert len(token_ids) == 1024
    assert token_ids.count(tokenizer.eos_token_id) == 1
    assert tokenizer.decode(token_ids).count("word") == 901
    assert encode_input(tokenizer, documentation * 2, "evidence:") is None


def test_seq2seq_training_stops_early_and_restores_the_best_checkpoint():
    model = create_tiny_t5()
    log_messages = []
    # The same input has different targets, so training increases the validation loss.
    training_pairs = [([5, 1] * 256, [7] * 4)] * 80
    validation_pairs = [([5, 1] * 256, [9] * 4)]
    result = train_seq2seq(
        model, training_pairs, validation_pairs, max_seconds=600, learning_rate=1e-3, log_message=log_messages.append
    )
    assert result.stopped_early
    assert len(log_messages) < VALIDATION_CHECK_COUNT
    assert _compute_validation_loss(model, validation_pairs) == pytest.approx(result.best_loss)
    last_loss = float(log_messages[-1].split()[-1].rstrip("."))
    assert result.best_loss < last_loss


def test_train_editor_saves_a_seq2seq_model_that_eval_prose_loads(
    tiny_model, tokenizer, tmp_path, tmp_path_factory, own_engines
):
    repository = create_rename_repository(tmp_path_factory.mktemp("history"))
    base_directory = tmp_path / "base"
    output_directory = tmp_path / "out"
    create_tiny_t5().save_pretrained(base_directory)
    tokenizer.save_pretrained(base_directory)
    train_arguments = ["train", "editor", repository, "--base", base_directory, "--output", output_directory]
    assert "`prose_model`" in run_cli(*train_arguments, "--minutes", 0.2).stdout
    assert "must be a new directory" in run_cli(*train_arguments).stderr

    eval_arguments = ["eval", "prose", repository, "--sample", 1, "--model", tiny_model]
    report = json.loads(run_cli(*eval_arguments, "--json", "--prose-model", output_directory).stdout)
    estimates_by_method = report["kinds"]["real"]["up-to-date sentences left alone"]
    assert list(estimates_by_method) == ["copy", "find and replace", "frozen", "trained editor"]
    assert estimates_by_method["trained editor"]["mean"] == 100
    assert "must be a T5" in run_cli(*eval_arguments, "--prose-model", tiny_model).stderr

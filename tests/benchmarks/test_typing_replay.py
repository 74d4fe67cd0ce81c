from pathlib import Path

import pytest

import fim_lsp
from fim_lsp.benchmarks.metrics import compute_improvement_ratios, compute_metrics
from fim_lsp.benchmarks.typing_replay import TimedCompletion, TypingSimulator
from fim_lsp.datasets.replay_samples import ReplaySample, select_replay_samples
from fim_lsp.datasets.workspace_copy import copy_workspaces, remove_sample_lines

SAMPLE = ReplaySample(Path(), "a.py", "def f():\n", ("    total = g(1)", "    return total"), "\nf()\n")
PACKAGE_DIRECTORY = Path(fim_lsp.__file__).parent


class FakeCompletionClient:
    """Looks up each completion by the line prefix, and records each request's document with `$0` at the cursor."""

    def __init__(self, completions):
        self.completions = completions
        self.documents = []

    def open_sample(self, sample, prefix):
        pass

    def request_completion(self, prefix, suffix, *, accepted):
        self.documents.append(f"{prefix}$0{suffix}")
        return TimedCompletion(10, self.completions.get(prefix.rpartition("\n")[2], ""))


def replay_sample(completions, **simulator_options):
    client = FakeCompletionClient(completions)
    simulator = TypingSimulator(client, pause_seconds=0, **simulator_options)
    simulator.replay_sample(SAMPLE)
    return simulator.counters, client.documents


def test_replay_without_suggestions_saves_no_keystrokes():
    counters, documents = replay_sample({})
    assert counters.keystroke_count == counters.character_count == 25
    assert "key: p50 ms" not in compute_metrics(counters)
    assert documents[0] == "def f():\n    $0\nf()\n"


def test_accepting_a_correct_line_or_first_word_costs_one_keystroke():
    counters, _ = replay_sample(
        {"    t": "    total += 1", "    total": "    total = g(1)", "    r": "    return total"}
    )
    assert counters.keystroke_count == 6
    assert counters.accepted_lengths == [4, 7, 11]
    assert counters.shown_count == 3
    assert counters.correct_count == 2
    assert len(counters.latencies_ms["jump"]) == 1
    assert len(counters.latencies_ms["key"]) == 2


def test_predicted_keystroke_is_recorded_as_typed_through():
    counters, _ = replay_sample({"    total = ": "    total = g(2)", "    total = g": "    total = g(2)"})
    assert len(counters.latencies_ms["key"]) == 1
    assert len(counters.latencies_ms["typed through"]) == 2
    assert counters.shown_count == 1


@pytest.mark.parametrize(("second_line", "expected_correct_count"), [("return total", 1), ("return 0", 0)])
def test_multiline_suggestion_is_scored_whole_and_accepted_by_line(second_line, expected_correct_count):
    counters, _ = replay_sample({"    ": f"    total = g(1)\n    {second_line}"})
    assert counters.correct_count == expected_correct_count
    assert counters.accepted_lengths == [12]


def test_human_simulation_has_auto_closed_brackets_typos_and_a_cursor_move(monkeypatch):
    monkeypatch.setattr("fim_lsp.benchmarks.typing_replay.TYPO_RATE", 1)
    counters, documents = replay_sample({}, simulate_human=True)
    assert "def f():\n    total = g($0)\nf()\n" in documents
    assert counters.keystroke_count == 25 + 2 * 17
    assert documents[-1] == "def f():\n    total = g(1)$0\n    return total\nf()\n"


def test_improvement_ratio_exceeds_one_for_lower_latency_and_higher_precision():
    metrics = {"key: p50 ms": 50, "precision %": 40}
    baseline = {"key: p50 ms": 1000, "precision %": 10}
    assert compute_improvement_ratios(metrics, baseline) == {"key: p50 ms": 20, "precision %": 4}


def test_replay_samples_depend_on_the_seed_and_reconstruct_their_files():
    samples = select_replay_samples([PACKAGE_DIRECTORY], 10, seed=1)
    assert samples == select_replay_samples([PACKAGE_DIRECTORY], 10, seed=1)
    assert samples != select_replay_samples([PACKAGE_DIRECTORY], 10, seed=2)
    source_texts = {path.read_text() for path in PACKAGE_DIRECTORY.rglob("*.py")}
    assert all(sample.text_above + "\n".join(sample.lines) + sample.text_below in source_texts for sample in samples)


def test_sample_lines_are_removed_from_the_workspace_copy_and_restored():
    with copy_workspaces([PACKAGE_DIRECTORY]) as workspace_copies:
        (sample,) = select_replay_samples(workspace_copies, 1, seed=0)
        copied_path = Path(sample.path)
        with remove_sample_lines(sample):
            assert copied_path.read_text() == sample.text_above + sample.text_below
        original_path = PACKAGE_DIRECTORY / copied_path.relative_to(workspace_copies[0])
        assert copied_path.read_text() == original_path.read_text()

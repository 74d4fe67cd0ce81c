import asyncio
from itertools import pairwise

from fim_lsp.config.settings import Settings
from fim_lsp.evaluation.sequential_infill import evaluate_exact_matches, sample_infill_sequences
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.project import Project
from tests.fakes.scripted_engine import ScriptedEngine
from tests.support.projects import write_files


def test_examples_of_a_sequence_share_a_prompt_prefix_that_never_contains_their_masked_lines(tmp_path):
    write_files(tmp_path, {"a.py": "".join(f"value{index} = source{index}(wide)\n" for index in range(400))})
    sequences = sample_infill_sequences(tmp_path, [str(tmp_path / "a.py")], 12, seed=0)
    assert list(map(len, sequences)) == [5, 5, 2]

    examples = sequences[0]
    engine = ScriptedEngine(*(example.middle for example in examples[:4]), "wrong")
    project = Project(tmp_path, list, print).wait_until_indexed()
    exact_matches = asyncio.run(evaluate_exact_matches(examples, engine, Settings(), project))
    assert exact_matches == [True, True, True, True, False]

    prompts = [render_prompt(request.prompt, request.forced_prefix) for request in engine.requests]
    assert all(later.startswith(earlier) for earlier, later in pairwise(prompts))
    masked_lines = [example.prefix.rpartition("\n")[2] + example.middle for example in examples]
    for index, prompt in enumerate(prompts):
        assert not any(line in prompt for line in masked_lines[index:])

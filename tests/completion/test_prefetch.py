"""Prefetching, and the fallback prompts that are used until the full prompt is prefilled."""

import asyncio
from types import SimpleNamespace

import pytest

from fim_lsp.completion import prefetch
from fim_lsp.completion.context import CompletionContext, Trigger
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.engine.protocol import CharacterProbability, NextCharactersRequest, Priority
from fim_lsp.prompt.segment_order import render_prompt
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion, get_completion

FUNCTIONS = [f"def f{n}(a):\n    value_{n} = a + {n}\n    return value_{n}\n\n\n" for n in range(400)]


def create_pipeline(*scripts):
    engine = ScriptedEngine(*scripts)
    return CompletionPipeline(engine, Settings(), "a.py"), engine.requests


def complete_and_prefetch(pipeline, before, after):
    """Handle an automatic request as the server does."""
    shown_completion = get_completion(pipeline, before, after, Trigger.AUTOMATIC_WITH_PREFETCH)
    asyncio.run(prefetch.prefetch_after_completion(pipeline, CompletionContext(before, after), shown_completion))


def test_next_line_is_prefetched_before_the_completion_is_accepted():
    pipeline, requests = create_pipeline("a > 0:\n", "return a\n")
    complete_and_prefetch(pipeline, "def f(a):\n    if ", "\n")
    assert [request.priority for request in requests] == [Priority.INTERACTIVE] + 3 * [Priority.PREFETCH]
    assert apply_completion(pipeline, "def f(a):\n    if a > 0:\n        $0\n").endswith("        return a\n")
    assert len(requests) == 4


def test_rest_of_a_truncated_line_is_prefetched():
    pipeline, requests = create_pipeline("!total|?(", "(items)\n")
    complete_and_prefetch(pipeline, "x = ", "\n")
    assert apply_completion(pipeline, "x = total$0\n") == "x = total(items)\n"
    assert len(requests) == 4


@pytest.mark.parametrize(("source", "expected_prefix"), [("x = f($0)\n", "x = f("), ("$0x = f()\n", "x = f()")])
def test_cursor_move_prefills_the_likeliest_typing_position(source, expected_prefix):
    pipeline, requests = create_pipeline("")
    asyncio.run(prefetch.prefetch_at_cursor(pipeline, CompletionContext(*source.split("$0"))))
    prefill_request = next(request for request in requests if isinstance(request, NextCharactersRequest))
    for request in (requests[0], prefill_request):
        assert request.priority is Priority.PREFETCH
        assert request.forced_prefix == expected_prefix


def test_cursor_move_prefetches_with_a_fallback_prompt_and_again_after_the_full_prefill():
    pipeline, requests = create_pipeline("!quick|?(", "!?;", "!better|?(", "!?;")
    asyncio.run(prefetch.prefetch_at_cursor(pipeline, CompletionContext("x = ", "\n")))
    assert requests[0].max_tokens and requests[0].fallback_prompts
    request_count = len(requests)
    assert apply_completion(pipeline, "x = $0\n") == "x = better\n"
    assert len(requests) == request_count


def test_completions_for_the_likeliest_other_keystrokes_are_prefetched():
    engine = ScriptedEngine("!total|?(", "!?(", "alue", "ount", "en(x)")
    engine.next_characters = [
        CharacterProbability(character, probability)
        for character, probability in zip("tvclm", [0.5, 0.2, 0.1, 0.1, 0.1], strict=True)
    ]
    pipeline = CompletionPipeline(engine, Settings(), "a.py")
    complete_and_prefetch(pipeline, "x = ", "\n")
    assert [request.forced_prefix for request in engine.requests[3:6]] == ["x = v", "x = c", "x = l"]
    assert apply_completion(pipeline, "x = c$0\n") == "x = count\n"
    assert len(engine.requests) == 7


def test_excluded_file_is_not_prefetched():
    engine = ScriptedEngine("x")
    asyncio.run(
        prefetch.prefetch_at_cursor(CompletionPipeline(engine, Settings(), ".env"), CompletionContext("A=", "\n"))
    )
    assert engine.requests == []


def test_new_cursor_position_has_a_small_fallback_prompt():
    pipeline, requests = create_pipeline("x")
    before = "".join(FUNCTIONS[:200]) + "y = "
    after = "\n" + "".join(FUNCTIONS[200:])
    get_completion(pipeline, before, after, Trigger.AUTOMATIC_WITH_PREFETCH)
    (fallback_prompt,) = [render_prompt(prompt, "") for prompt in requests[0].fallback_prompts]
    full_prompt = render_prompt(requests[0].prompt, "")
    assert len(fallback_prompt) < 0.85 * len(full_prompt)
    assert fallback_prompt.endswith(FUNCTIONS[199])


def test_earlier_prompt_is_the_fallback_when_the_cursor_returns():
    pipeline, requests = create_pipeline("Q")
    top, middle, bottom = ("".join(part) for part in (FUNCTIONS[:100], FUNCTIONS[100:300], FUNCTIONS[300:]))
    get_completion(pipeline, f"{top}\n{middle}y = ", f"\n{bottom}", Trigger.AUTOMATIC_WITH_PREFETCH)
    get_completion(pipeline, f"{top}import z", f"\n{middle}y = \n{bottom}", Trigger.AUTOMATIC_WITH_PREFETCH)
    get_completion(pipeline, f"{top}import z\n{middle}y = 1", f"\n{bottom}", Trigger.AUTOMATIC_WITH_PREFETCH)
    assert requests[2].fallback_prompts[0] == requests[0].prompt
    assert len(requests[1].fallback_prompts) == 1


def test_previous_window_is_the_fallback_after_the_prefix_exceeds_its_limit():
    pipeline, requests = create_pipeline("Q")
    for function_count in range(100, 160):
        get_completion(pipeline, "".join(FUNCTIONS[:function_count]), "\n", Trigger.AUTOMATIC_WITH_PREFETCH)
    prompts = [render_prompt(request.prompt, "") for request in requests]
    move_index = next(index for index in range(1, 60) if not prompts[index].startswith(prompts[index - 1]))
    assert (
        render_prompt(requests[move_index].fallback_prompts[0], "")
        == prompts[move_index - 1] + FUNCTIONS[99 + move_index]
    )


@pytest.mark.parametrize("changed_text", ["f201", "oldlib", "SIMILAR_ELSEWHERE"])
def test_changed_text_is_in_neither_the_full_nor_a_fallback_prompt(changed_text):
    pipeline, requests = create_pipeline("Q")
    above = "import oldlib\n" + "".join(FUNCTIONS[:200]) + "rare = 1\ny = "
    below = "\n" + "".join(FUNCTIONS[200:])
    below = below.replace("value_300 = a", "rare = SIMILAR_ELSEWHERE")
    for before, after in [
        (above, below),
        (above.replace(changed_text, "new") + "1", below.replace(changed_text, "new")),
    ]:
        get_completion(pipeline, before, after, Trigger.AUTOMATIC_WITH_PREFETCH)
    assert changed_text in render_prompt(requests[0].prompt, "")
    assert all(
        changed_text not in render_prompt(prompt, "") for prompt in (requests[1].prompt, *requests[1].fallback_prompts)
    )


@pytest.mark.parametrize(
    ("setting", "battery", "expected"),
    [
        ("plugged-in", None, True),
        ("plugged-in", SimpleNamespace(power_plugged=True), True),
        ("plugged-in", SimpleNamespace(power_plugged=False), False),
        ("always", SimpleNamespace(power_plugged=False), True),
        ("never", None, False),
    ],
)
def test_prefetch_depends_on_the_setting_and_the_battery_state(monkeypatch, setting, battery, expected):
    monkeypatch.setattr(prefetch.psutil, "sensors_battery", lambda: battery)
    monkeypatch.setattr(prefetch, "_is_on_battery", prefetch._is_on_battery.__wrapped__)
    assert prefetch.is_prefetch_allowed(setting) == expected


def test_unreadable_power_supply_counts_as_plugged_in(monkeypatch, tmp_path):
    monkeypatch.setattr(prefetch.psutil, "sensors_battery", (tmp_path / "none").stat)
    monkeypatch.setattr(prefetch, "_is_on_battery", prefetch._is_on_battery.__wrapped__)
    assert prefetch.is_prefetch_allowed("plugged-in")

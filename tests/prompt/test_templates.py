"""Each family's prompt, as its cited source specifies it. ⟨…⟩ is a special token, P the prefix and S the suffix."""

import asyncio
import re
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from fim_lsp.completion.context import CompletionContext
from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.completion.prompt_builder import PromptBuilder
from fim_lsp.config.settings import Settings, load_settings
from fim_lsp.models.special_tokens import SpecialToken
from fim_lsp.prompt.segment_order import PromptParts, assemble_prompt
from fim_lsp.retrieval.project import ProjectRegistry
from tests.fakes.scripted_engine import READY_STATUS, ScriptedEngine


class TemplateCase(NamedTuple):
    name: str
    model_type: str
    # The expected single-file prompts, by segment order.
    prompts: dict[str, str]
    # The expected prompt for app.py in the repository R, with the text T of lib.py as context.
    multi_file_prompt: str
    # Space-separated stop tokens, in addition to the special tokens in the prompts.
    stop_tokens: str
    vocabulary_size: int = 49_152


PIPED_PSM = "⟨<|fim_prefix|>⟩P⟨<|fim_suffix|>⟩S⟨<|fim_middle|>⟩"
PLAIN_PSM = "⟨<fim_prefix>⟩P⟨<fim_suffix>⟩S⟨<fim_middle>⟩"
PLAIN_SPM = "⟨<fim_prefix>⟩⟨<fim_suffix>⟩S⟨<fim_middle>⟩P"
CASES = [
    # bigcode-project/Megatron-LM: tokenizer.py and gpt_dataset.py
    TemplateCase(
        "starcoder",
        "gpt_bigcode",
        {"psm": PLAIN_PSM, "spm": PLAIN_SPM},
        PLAIN_PSM.replace("P", "T\nP"),
        "<|endoftext|>",
    ),
    # "StarCoder 2 and The Stack v2", arXiv 2402.19173, section 5.1
    TemplateCase(
        "starcoder2",
        "starcoder2",
        {"psm": PLAIN_PSM},
        "⟨<repo_name>⟩R⟨<file_sep>⟩lib.py\nT\n⟨<file_sep>⟩⟨<fim_prefix>⟩app.py\nP⟨<fim_suffix>⟩S⟨<fim_middle>⟩",
        "<|endoftext|>",
    ),
    # bigcode-project/bigcode-evaluation-harness: utils.py
    TemplateCase(
        "santacoder",
        "gpt_bigcode",
        {"psm": "⟨<fim-prefix>⟩P⟨<fim-suffix>⟩S⟨<fim-middle>⟩"},
        "⟨<fim-prefix>⟩T\nP⟨<fim-suffix>⟩S⟨<fim-middle>⟩",
        "<|endoftext|>",
    ),
    # meta-llama/codellama: llama/generation.py and llama/tokenizer.py
    TemplateCase(
        "code-llama",
        "llama",
        {"psm": "⟨<s>⟩⟨▁<PRE>⟩ P⟨▁<SUF>⟩S⟨▁<MID>⟩", "spm": "⟨<s>⟩⟨▁<PRE>⟩⟨▁<SUF>⟩S⟨▁<MID>⟩ P"},
        "⟨<s>⟩⟨▁<PRE>⟩ T\nP⟨▁<SUF>⟩S⟨▁<MID>⟩",
        "▁<EOT> </s>",
    ),
    # QwenLM/Qwen3-Coder: README.md, and its earlier text for Qwen2.5-Coder. <|cursor|> is from users' reports.
    *(
        TemplateCase(
            "qwen-coder",
            model_type,
            {"psm": PIPED_PSM},
            "⟨<|repo_name|>⟩R\n⟨<|file_sep|>⟩lib.py\nT\n⟨<|file_sep|>⟩app.py\n" + PIPED_PSM,
            "<|endoftext|> <|fim_pad|> <|im_start|> <|im_end|> <|cursor|>",
        )
        for model_type in ("qwen2", "qwen3_moe")
    ),
    # deepseek-ai/DeepSeek-Coder: README.md, which shows the path comments only in prompts without FIM
    TemplateCase(
        "deepseek-coder",
        "llama",
        {"psm": "⟨<｜begin▁of▁sentence｜>⟩⟨<｜fim▁begin｜>⟩P⟨<｜fim▁hole｜>⟩S⟨<｜fim▁end｜>⟩"},
        "⟨<｜begin▁of▁sentence｜>⟩⟨<｜fim▁begin｜>⟩#lib.py\nT\n#app.py\nP⟨<｜fim▁hole｜>⟩S⟨<｜fim▁end｜>⟩",
        "<｜end▁of▁sentence｜>",
    ),
    # Google's "CodeGemma prompt structure" page, and figures 2 and 4 of the CodeGemma report
    TemplateCase(
        "codegemma",
        "gemma",
        {"psm": "⟨<bos>⟩" + PIPED_PSM},
        "⟨<bos>⟩lib.py\nT\n⟨<|file_separator|>⟩app.py\n" + PIPED_PSM,
        "<eos>",
    ),
    # mistralai/mistral-common: instruct.py, and its v3 tokenizer
    TemplateCase(
        "codestral",
        "mistral",
        {"suffix-first": "⟨<s>⟩⟨[SUFFIX]⟩S⟨[PREFIX]⟩ P"},
        "⟨<s>⟩⟨[SUFFIX]⟩S⟨[PREFIX]⟩ T\nP",
        "</s>",
    ),
    # The model card of JetBrains/Mellum-4b-base. JetBrains/mellum-sdk sends PSM.
    TemplateCase(
        "mellum",
        "llama",
        {"suffix-first": "⟨<fim_suffix>⟩S⟨<fim_prefix>⟩P⟨<fim_middle>⟩", "psm": PLAIN_PSM},
        "⟨<filename>⟩lib.py\nT\n⟨<filename>⟩app.py\n⟨<fim_suffix>⟩S⟨<fim_prefix>⟩P⟨<fim_middle>⟩",
        "<|endoftext|>",
        vocabulary_size=98_304,
    ),
    # ByteDance-Seed/Seed-Coder: Seed-Coder.pdf
    TemplateCase(
        "seed-coder",
        "llama",
        {"suffix-first": "⟨<[fim-suffix]>⟩S⟨<[fim-prefix]>⟩P⟨<[fim-middle]>⟩"},
        "⟨<[fim-suffix]>⟩S⟨<[fim-prefix]>⟩T\nP⟨<[fim-middle]>⟩",
        "<[end▁of▁sentence]>",
    ),
    # ibm-granite/granite-code-models: issue 9, which quotes the paper. It has StarCoder's tokenizer.
    TemplateCase(
        "granite-code", "llama", {"psm": PLAIN_PSM, "spm": PLAIN_SPM}, PLAIN_PSM.replace("P", "T\nP"), "<|endoftext|>"
    ),
    # ibm-granite/granite-4.0-language-models: README.md, and the 350m's tokenizer.json. Joint SPM is our own finding.
    TemplateCase(
        "granite-4",
        "granitemoehybrid",
        {"spm": "⟨<|fim_prefix|>⟩⟨<|fim_suffix|>⟩S⟨<|fim_middle|>⟩P", "psm": PIPED_PSM},
        "⟨<|fim_prefix|>⟩T\n⟨<|fim_suffix|>⟩S⟨<|fim_middle|>⟩P",
        "<|end_of_text|>",
    ),
]
parametrize_by_family = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.name}, {case.model_type}")


def get_special_tokens(case):
    return {*re.findall("⟨(.*?)⟩", case.multi_file_prompt), *case.stop_tokens.split()}


def build_ready_status(case, name="/a/directory", extra_tokens=()):
    special_tokens = tuple(
        get_special_tokens(case).union(extra_tokens) & set(build_engine_config(Settings()).special_tokens)
    )
    return replace(
        READY_STATUS,
        model=name,
        model_type=case.model_type,
        vocabulary_size=case.vocabulary_size,
        special_tokens=special_tokens,
    )


def render_with_brackets(prompt, forced_prefix):
    return (
        "".join(f"⟨{segment.name}⟩" if isinstance(segment, SpecialToken) else segment for segment in prompt)
        + forced_prefix
    )


@parametrize_by_family
def test_family_and_special_tokens_are_detected_without_the_model_name(case):
    builder = PromptBuilder.for_model(build_ready_status(case), Settings())
    assert (builder.family_name, builder.template.special_tokens) == (case.name, get_special_tokens(case))


@parametrize_by_family
def test_prompts_match_the_published_format(case):
    builder = PromptBuilder.for_model(build_ready_status(case), Settings())
    for order, expected in case.prompts.items():
        assert render_with_brackets(*assemble_prompt(builder.template, order, PromptParts("P", "S", 1))) == expected
    parts = PromptParts("P", "S", 1, [("lib.py", "T\n")], "R", "app.py")
    assert render_with_brackets(*assemble_prompt(builder.template, builder.order, parts)) == case.multi_file_prompt


def get_case(name):
    return next(case for case in CASES if case.name == name)


def test_models_with_the_same_special_tokens_as_mellum_are_distinguished_from_it():
    granite = build_ready_status(get_case("granite-code"), extra_tokens=["<filename>"])
    assert PromptBuilder.for_model(granite, Settings()).family_name == "granite-code"
    assert (
        PromptBuilder.for_model(
            build_ready_status(get_case("starcoder"), extra_tokens=["<filename>"]), Settings()
        ).family_name
        == "starcoder"
    )
    assert PromptBuilder.for_model(replace(granite, model="me/Mellum-tuned"), Settings()).order == "suffix-first"
    assert PromptBuilder.for_model(granite, Settings(family="mellum")).order == "suffix-first"


def test_family_is_detected_by_its_tokenizer_in_another_architecture():
    assert (
        PromptBuilder.for_model(
            replace(build_ready_status(get_case("granite-4")), model_type="gpt2"), Settings()
        ).family_name
        == "granite-4"
    )


def test_model_without_the_file_tokens_of_its_family_gets_plain_text_context():
    builder = PromptBuilder.for_model(replace(READY_STATUS, model_type="qwen2"), Settings())
    parts = PromptParts("P", "S", 1, [("lib.py", "T\n")])
    assert render_with_brackets(*assemble_prompt(builder.template, builder.order, parts)) == PIPED_PSM.replace(
        "P", "T\nP"
    )


def build_prompt_in_project(directory, status, settings):
    (directory / ".git").mkdir()
    (directory / ".fimprimer").write_text("# Use tabs.\n" * 20)
    (directory / "src").mkdir()
    path = str(directory / "src/app.py")
    engine = ScriptedEngine("x")
    engine.wait_until_ready = lambda: asyncio.sleep(0, status)
    pipeline = CompletionPipeline(engine, settings, path, project=ProjectRegistry().get_project(path))
    result = asyncio.run(pipeline.complete(CompletionContext("a = ", "\n")))
    return render_with_brackets(result.request.prompt, "")


def test_paths_in_a_prompt_are_relative_to_the_project_root(tmp_path):
    prompt = build_prompt_in_project(tmp_path, build_ready_status(get_case("qwen-coder")), Settings())
    assert prompt.startswith(f"⟨<|repo_name|>⟩{tmp_path.name}\n⟨<|file_sep|>⟩.fimprimer\n# Use tabs.\n")
    assert "⟨<|file_sep|>⟩src/app.py\n⟨<|fim_prefix|>⟩" in prompt


@pytest.mark.parametrize(("max_model_len", "has_context"), [(1024, False), (2048, True)])
def test_context_is_dropped_if_max_model_len_is_small(tmp_path, max_model_len, has_context):
    prompt = build_prompt_in_project(tmp_path, replace(READY_STATUS, max_model_len=max_model_len), Settings())
    assert ("Use tabs" in prompt) == has_context


def test_family_from_the_config_file_is_selected(config_file):
    config_file.write_text(
        '[families.mine]\nprefix = "<A>"\nsuffix = "<B>"\nmiddle = "<C>"\nlayout = "spm"\nstop = ["<Z>"]\n'
        '[families.picky]\nprefix = "<|fim_prefix|>"\nsuffix = "<|fim_suffix|>"\nmiddle = "<|fim_middle|>"\n'
        'named = "tuned"'
    )
    settings, errors = load_settings()
    assert not errors
    assert {"<A>", "<Z>"} < set(build_engine_config(settings).special_tokens)
    builder = PromptBuilder.for_model(replace(READY_STATUS, special_tokens=("<A>", "<B>", "<C>")), settings)
    assert (
        render_with_brackets(*assemble_prompt(builder.template, builder.order, PromptParts("P", "S", 0)))
        == "⟨<A>⟩⟨<B>⟩S⟨<C>⟩P"
    )
    assert PromptBuilder.for_model(READY_STATUS, settings).family_name == "granite-4"
    assert PromptBuilder.for_model(replace(READY_STATUS, model="me/tuned"), settings).family_name == "picky"


@pytest.mark.parametrize(
    ("editor_settings", "expected_message"),
    [
        ({"families": {"mine": {"prefix": "<A>"}}}, "in mine: Object missing required field `suffix`"),
        ({"families": {"mine": {"prefix": "<A>", "suffix": "<B>"}}}, "without `middle`"),
        ({"families": {"mine": {"prefix": "<A>", "suffix": "<B>", "midle": "<C>"}}}, "unknown field `midle`"),
        ({"family": "llama"}, "must be one of qwen-coder, granite-4"),
    ],
)
def test_invalid_family_is_reported_with_its_cause(editor_settings, expected_message):
    settings, (error,) = load_settings(editor=editor_settings)
    assert settings == Settings()
    assert expected_message in error


def test_family_without_a_middle_token_ignores_the_layout_setting():
    assert (
        PromptBuilder.for_model(build_ready_status(get_case("codestral")), Settings(layout="spm")).order
        == "suffix-first"
    )

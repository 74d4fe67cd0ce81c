import pytest

from fim_lsp.document.snapshot import DocumentSnapshot
from fim_lsp.engine.protocol import FinishEvent, FinishReason, TextDelta
from fim_lsp.next_edit.documentation_blocks import find_documentation_blocks
from fim_lsp.next_edit.proposers.oov_restoration import restore_oov_characters
from tests.fakes.rewriting_engine import RewritingEngine, get_edit_suggestions

PYTHON_TEMPLATE = '''def area(%s):
    """Multiplies  `width` by the
    height.  Never fails, e.g. for {}.

    :param width: In metres.
    :param height: The same.
    """
'''


class FakeSeq2SeqEngine:
    def __init__(self, script, finish_reason=FinishReason.STOP):
        self._outputs = [TextDelta(script, 0.9), FinishEvent(finish_reason)]
        self.prompts = []

    async def generate(self, request):
        self.prompts.append(" ".join(request.prompt))
        for output in self._outputs:
            yield output


def get_edited_text(script, finish_reason=FinishReason.STOP, text=PYTHON_TEMPLATE, path="a.py"):
    suggestions = get_edit_suggestions(
        text % "width", text % "size", RewritingEngine({}), path, FakeSeq2SeqEngine(script, finish_reason)
    )
    return suggestions[0].edited_text if suggestions else None


@pytest.mark.parametrize(
    ("path", "text", "expected_sentences"),
    [
        ("a.go", '// One. Two\n// goes on.\nx := "// no"\n\n// Three.', [["One.", "Two goes on."], ["Three."]]),
        (
            "A.java",
            "/**\n * One.\n * @param a the\n *   first\n * @return it\n */",
            [["One.", "@param a the first", "@return it"]],
        ),
        ("a.md", "# Title\n\nOne. Two.\n- three\n\n```\nnot. this.\n```\n", [["# Title"], ["One.", "Two.", "- three"]]),
        ("a.py", 'x = """Data."""\n', []),
    ],
)
def test_documentation_is_split_into_blocks_and_sentences(path, text, expected_sentences):
    assert [
        block.sentence_texts for block in find_documentation_blocks(DocumentSnapshot.from_file(path, text))
    ] == expected_sentences


def test_seq2seq_prompt_has_numbered_sentences_and_the_trigger_edit():
    seq2seq_engine = FakeSeq2SeqEngine("")
    get_edit_suggestions(
        PYTHON_TEMPLATE % "width", PYTHON_TEMPLATE % "size", RewritingEngine({}), seq2seq_engine=seq2seq_engine
    )
    assert seq2seq_engine.prompts == [
        "update: [0] Multiplies `width` by the height. [1] Never fails, e.g. for {}. [2] :param width: In metres. "
        "[3] :param height: The same. evidence: (0) a.py: width became size in def area(size):"
    ]


def test_rewrite_changes_only_the_words_that_differ():
    script = "#0 Multiplies size by the height. [1] #2 :param size: In metres. [3]"
    assert get_edited_text(script) == PYTHON_TEMPLATE.replace("width", "size") % "size"


def test_aborted_script_gives_no_suggestion():
    script = "#0 Multiplies size by the height. [1] [2] [3]"
    assert get_edited_text(script, FinishReason.STOP)
    assert get_edited_text(script, FinishReason.ABORT) is None


def test_sentence_omitted_from_the_script_is_deleted_with_its_line():
    assert get_edited_text("[0] [1] [3]") == PYTHON_TEMPLATE.replace("    :param width: In metres.\n", "") % "size"
    assert (
        get_edited_text("[1] [2] [3]")
        == PYTHON_TEMPLATE.replace("Multiplies  `width` by the\n    height.  ", "") % "size"
    )


def test_differences_unrelated_to_the_trigger_edit_are_discarded():
    assert (
        get_edited_text("#0 Divides size by the height. [2] [3]")
        == PYTHON_TEMPLATE.replace("`width`", "`size`") % "size"
    )


def test_inserted_words_preserve_comment_leaders():
    text = "// Takes a width\n// and more.\nfunc f(%s int) {}"
    assert (
        get_edited_text("#0 Takes a new size and more.", text=text, path="a.go")
        == text.replace("width", "new size") % "size"
    )


@pytest.mark.parametrize(
    ("script", "finish_reason"),
    [
        ("[0] #1 Never", FinishReason.LENGTH),
        ("[0] [1] [2] [3]", FinishReason.STOP),
        ("Sure! [0]", FinishReason.STOP),
        ('#0 Ends """ early. [1] [2] [3]', FinishReason.STOP),
    ],
)
def test_truncated_unchanged_malformed_or_docstring_closing_script_gives_no_suggestion(script, finish_reason):
    assert get_edited_text(script, finish_reason) is None


@pytest.mark.parametrize(
    ("generated", "original", "expected"),
    [
        ("A nave Listint> of size.", "A naïve List<int> of width.", "A naïve List<int> of size."),
        ("Use size, or x.", "Use ``width``, or {x}.", "Use ``size``, or {x}."),
        ("size is", "宽度 width is", "宽度 size is"),
        ("By default ab.", "By default none.", "By default a\\b."),
    ],
)
def test_oov_characters_are_restored(generated, original, expected):
    assert restore_oov_characters(generated, original, ["a\\b."]) == expected


def test_rewrite_that_drops_an_oov_character_is_rejected():
    assert (
        get_edited_text("#0 Fails if new size 0.", text="// Fails if width < 0.\nfunc f(%s int) {}", path="a.go")
        is None
    )

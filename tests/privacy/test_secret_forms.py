"""Forms that the rules first missed, and ordinary code that they first redacted."""

import pytest

from fim_lsp.privacy import redaction
from fim_lsp.privacy.redaction import (
    find_secret_spans,
    find_secret_spans_at_cursor,
    redact_cross_file_secrets,
    redact_secrets,
)
from tests.support.secret_forms import SECRET_FORMS
from tests.support.secret_samples import SECRET_SAMPLES


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("# İ 密码 пароль\n", "\n")])
def test_secret_forms_are_redacted_with_any_line_ending_or_bom(start, line_end):
    for name, template, value in SECRET_FORMS:
        source = start + (template.replace("@@", value, 1) + "\n").replace("\n", line_end)
        assert value not in redact_cross_file_secrets(source), name
        # In the current file, these two token values are not plausible enough.
        assert value not in redact_secrets(source) or name in ("xhr.js", "keys.ts"), name


@pytest.mark.parametrize(
    "source",
    [
        'def warn():\n    """Callback for `SecretsOption`: warn once."""\n    count = 1\n',
        'class SpaceSecret:\n    """\n    Describes one entry.\n    """\n',
        "const sql = `\n  UPDATE users SET password = ?`;\nconst rowCount = 1;\nconst name = `users`;",
        '__all__ = [\n    "login",\n    "logout",\n    "OutputToken",\n    "TextToAudioEarlyStoppingEnum",\n]',
        'password = input("Enter your password: ")',
        'password = options.pop("password", "")',
        'const password = document.getElementById("password").value;',
        'parser.add_argument("--password", help="for the database")',
        "class Output:\n    token: TextGenerationStreamOutputToken\n",
        "<password>${env.DB_PASSWORD}</password>",
        "self.config.password=password",
    ],
)
def test_ordinary_code_in_the_current_file_is_unchanged(source):
    assert redact_secrets(source) == source


@pytest.mark.parametrize("redact", [redact_secrets, redact_cross_file_secrets])
def test_a_value_after_its_name_in_a_list_is_redacted(redact):
    assert "hunter2" not in redact('pairs = [\n    "user", "app",\n    "password", "hunter2",\n]')


def test_cursor_position_does_not_change_the_secret_spans():
    sources = [sample.source for sample in SECRET_SAMPLES]
    for source in sources + [template.replace("@@", value, 1) for _, template, value in SECRET_FORMS]:
        text = f"first()\n{source}\nlast()"
        expected = find_secret_spans(text)
        assert all(find_secret_spans_at_cursor(text, cursor) == expected for cursor in range(0, len(text) + 1, 5))


def test_keystroke_scans_only_its_line_for_secret_shapes(monkeypatch):
    above, below = "first()\n" * 50, "\nlast()" * 50
    find_secret_spans_at_cursor(f"{above}a{below}", len(above) + 1)
    scanned_texts = []
    monkeypatch.setattr(redaction, "find_shape_spans", lambda text: scanned_texts.append(text) or [])
    find_secret_spans_at_cursor(f"{above}ab{below}", len(above) + 2)
    assert scanned_texts == ["ab\n"]

from pathlib import Path

import pytest

import fim_lsp
from fim_lsp.privacy.redaction import redact_cross_file_secrets, redact_secrets
from tests.support.secret_samples import SECRET_SAMPLES

VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "other scripts": lambda text: "# İstanbul 密码 пароль\n" + text,
    "tabs": lambda text: text.replace("    ", "\t").replace(" = ", "\t=\t"),
}


@pytest.mark.parametrize("convert", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("redact", [redact_secrets, redact_cross_file_secrets])
def test_line_ends_bom_script_and_tabs_do_not_change_the_redaction(redact, convert):
    for sample in SECRET_SAMPLES:
        source = sample.source + "\n"
        assert redact(convert(source)) == convert(redact(source))
        assert redact(source).count("\n") == source.count("\n")


@pytest.mark.parametrize(
    "source",
    [
        "connect(password=password, token=self.token)",
        'API_KEY = os.environ["API_KEY"]',
        'tokenizer = "meta-llama/Llama-3.1-8B-Instruct"',
        'upload(Key="exports/2024/01/orders.csv")',
        'if not password:\n    print("It is missing")',
        'def check(password: str, mode="fast"):\n    return "ok"',
        'input("Password: ") or "nothing"',
        'export API_TOKEN="${CI_TOKEN}"',
    ],
)
def test_code_without_a_secret_literal_is_unchanged(source):
    assert redact_cross_file_secrets(source) == source


def test_every_sample_is_redacted_in_the_current_file_too():
    assert len(SECRET_SAMPLES) == 100
    assert [sample.source for sample in SECRET_SAMPLES if sample.is_leaked_in(redact_secrets(sample.source))] == []


def test_a_value_is_also_redacted_where_it_recurs_without_its_name():
    assert redact_secrets('password = "hunter2-Xy9"\nrun("hunter2-Xy9")') == 'password = "***"\nrun("***")'


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "unit", ["password=", 'token("', "key", "://a:", "eyJ-", "secret=`'", "password(", "pwd: ", 'pwd=\\"']
)
def test_a_long_repetitive_line_is_redacted_within_the_timeout(unit):
    assert redact_cross_file_secrets(unit * 4000 + "\n\nend").endswith("\n\nend")


def test_only_the_redaction_module_creates_redacted_text():
    package_directory = Path(fim_lsp.__file__).parent
    paths = [path for path in package_directory.rglob("*.py") if "RedactedText(" in path.read_text("utf-8")]
    assert paths == [package_directory / "privacy" / "redaction.py"]

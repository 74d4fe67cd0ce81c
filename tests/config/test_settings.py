import json
import re
from pathlib import Path

import pytest

from fim_lsp.config.settings import Settings, describe_allowed_values, get_settings_schema, load_settings


def test_flags_override_editor_settings_which_override_the_config_file(config_file):
    config_file.write_text("threads = 1\nmax_tokens = 10\nlayout = 'psm'\n")
    loaded = load_settings(editor={"threads": 2, "max_tokens": 20}, flags={"threads": "3", "comments": "false"})
    assert loaded == (Settings(threads=3, max_tokens=20, layout="psm", comments=False), [])


def test_config_file_with_a_bom_and_crlf_is_loaded(config_file):
    config_file.write_bytes(b"\xef\xbb\xbfthreads = 2\r\n")
    assert load_settings(editor=[]) == (Settings(threads=2), [])


@pytest.mark.parametrize(
    ("editor_settings", "expected_message"),
    [
        ({"modle": "x"}, "no such setting (did you mean `model`?)"),
        ({"device": "gpu"}, "it is 'gpu', but must be one of auto, cpu, cuda, mps"),
        ({"min_probability": 2}, "a number from 0 to 1"),
        ({"max_tokens": "many"}, "a whole number from 1 to 1024"),
        ({"comments": 1}, "true or false"),
    ],
)
def test_invalid_value_is_reported_and_valid_values_still_apply(editor_settings, expected_message):
    settings, (error,) = load_settings(editor=editor_settings | {"threads": 2})
    assert settings == Settings(threads=2)
    assert expected_message in error
    assert "the editor's settings" in error


def test_toml_syntax_error_is_reported_with_its_path_and_line(config_file):
    config_file.write_text("threads = 2\nmodel = oops\n")
    (error,) = load_settings()[1]
    assert str(config_file) in error
    assert "line 2" in error


def test_relative_model_path_is_resolved_against_the_config_directory(config_file):
    config_file.write_text("model = './mine'")
    assert load_settings()[0].model == str(config_file.parent / "mine")


def test_settings_table_in_the_docs_matches_the_schema():
    docs = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    expected_rows = [
        f"| `{name}` | `{json.dumps(schema['default'])}` | {describe_allowed_values(name)} | {schema['description']} |"
        for name, schema in get_settings_schema().items()
    ]
    assert re.findall(r"(?m)^\| `[\w.]+` \| `.*", docs) == expected_rows


def test_languages_tables_from_all_sources_are_merged(config_file):
    config_file.write_text("[languages]\nmarkdown = false\ngo = false\n")
    settings, errors = load_settings(editor={"languages": {"go": True}}, flags={"languages": '{"c": false}'})
    assert (settings.languages, errors) == ({"markdown": False, "go": True, "c": False}, [])


def test_engine_settings_are_accepted_as_a_table_or_as_dotted_names(config_file):
    config_file.write_text("[engine]\nurl = 'http://gpu:8000'\nkind = 'sglang'\n")
    loaded = load_settings(
        editor={"engine.model": "a", "engine": {"kind": "ollama"}}, flags={"engine.timeout_seconds": "2"}
    )
    expected = Settings(engine_url="http://gpu:8000", engine_kind="ollama", engine_model="a", engine_timeout_seconds=2)
    assert loaded == (expected, [])


@pytest.mark.parametrize("url", ["gpu:8000", "file:///tmp", "http://", "http://me:hunter2@a b", "http://gpu:port"])
def test_invalid_engine_url_is_reported_without_its_value(url):
    settings, (error,) = load_settings(editor={"engine.url": url})
    assert settings == Settings()
    assert "a URL such as" in error
    assert "hunter2" not in error

"""What reaches the engine and the editor, with the real server."""

import json
from contextlib import contextmanager

import pytest

from fim_lsp.benchmarks.lsp_client import AUTOMATIC, INVOKED, LspClient
from fim_lsp.cli.main import main
from fim_lsp.datasets import corpus
from tests.fakes.scripted_engine import build_server_command
from tests.support.projects import ProjectFixture, write_files
from tests.support.secret_forms import SECRET_FORMS
from tests.support.secret_samples import FORMS, SECRET_SAMPLES

FIRST_LINE = "ledger = open_ledger(path);\n"
PEM_HEADER = "-----BEGIN " + "PRIVATE KEY-----"
MANIFEST = "apiVersion: v1\nkind: Secret\nstringData:\n  "


class EditorFixture:
    def __init__(self, client, directory):
        self.client = client
        self.directory = directory

    def open_document(self, name, text):
        uri = (self.directory / name).as_uri()
        self.client.open_document(uri, text)
        return uri

    def request_suggestions(self, name, text, trigger=INVOKED):
        position = text.count("\n"), len(text.rpartition("\n")[2])
        request_id = self.client.request_inline_completion(self.open_document(name, text + "\n"), position, trigger)
        return [item["insertText"] for item in self.client.wait_for_items(request_id)]

    def wait_for_off_status(self, name, text):
        self.client.request_inline_completion(self.open_document(name, text), (0, 0))
        message = self.client.wait_for_message(
            lambda message: message.get("method") == "fim-lsp/status" and message["params"]["state"] == "off"
        )
        return message["params"]["message"]

    def get_last_prompt(self):
        return json.loads((self.directory / "prompts.log").read_text().splitlines()[-1])


@pytest.fixture
def start_editor(tmp_path):
    @contextmanager
    def start(output="value", **settings):
        capabilities = {"textDocument": {"inlineCompletion": {}}, "experimental": {"fimLspStatus": True}}
        with (tmp_path / "prompts.log").open("w") as log, LspClient(build_server_command(output), stderr=log) as client:
            client.initialize({"follow_ups": False, **settings}, capabilities=capabilities, folders=[tmp_path])
            yield EditorFixture(client, tmp_path)

    return start


@pytest.mark.parametrize("route", ["open buffer", "recent edit"])
def test_no_secret_sample_reaches_a_prompt_from_another_buffer(start_editor, route):
    with start_editor(**({"similar_tokens": 0} if route == "recent edit" else {})) as editor:
        for sample in SECRET_SAMPLES:
            text = f"{FIRST_LINE}{sample.source}\n"
            uri = editor.open_document(f"other.{sample.extension}", text if route == "open buffer" else "")
            if route == "recent edit":
                editor.client.change_document(uri, (0, 0), (0, 0), text)
            editor.request_suggestions(f"app.{sample.extension}", FIRST_LINE)
            prompt = editor.get_last_prompt()
            assert "***" in prompt and not sample.is_leaked_in(prompt), sample.source


def test_no_secret_form_reaches_a_prompt_from_another_buffer(start_editor):
    with start_editor() as editor:
        for name, template, value in SECRET_FORMS:
            editor.open_document(f"other/{name}", f"{FIRST_LINE}{template.replace('@@', value, 1)}\n")
            editor.request_suggestions(f"app/{name}", FIRST_LINE)
            assert value not in editor.get_last_prompt(), name


@pytest.mark.parametrize("extension", FORMS)
def test_no_secret_sample_reaches_a_prompt_from_disk_the_preamble_or_the_corpus(tmp_path, extension):
    samples = [sample for sample in SECRET_SAMPLES if sample.extension == extension]
    for index, sample in enumerate(samples):
        directory = tmp_path / str(index)
        name = f"other.{extension}"
        fixture = ProjectFixture(directory, {name: f"{FIRST_LINE}{sample.source}\n"}, f"app.{extension}")
        index_prompt = fixture.render_prompt(FIRST_LINE + "$0")
        write_files(directory, {".fimprimer": sample.source})
        preamble_prompt = fixture.render_prompt("$0").partition(FIRST_LINE)[0]
        for text in (index_prompt, preamble_prompt, corpus.read_training_text(str(directory / name))):
            assert "***" in text and not sample.is_leaked_in(text), sample.source


def test_a_default_in_an_imported_signature_is_redacted(tmp_path):
    fixture = ProjectFixture(tmp_path, {"db.py": 'def connect(password="swordfish"):\n    pass\n'}, similar_tokens=0)
    assert 'def connect(password="***")' in fixture.render_prompt("from db import connect\nconnect($0")


def test_generated_preamble_is_redacted(tmp_path, capsys):
    write_files(tmp_path, {f"{name}.py": 'client = connect(host, password="cat")\n' for name in "abc"})
    main(["primer", str(tmp_path), "--print"])
    assert capsys.readouterr().out == 'client = connect(host, password="***")\n'


@pytest.mark.parametrize("source", ["default", "core.excludesFile", "repository config", "hidden file"])
def test_a_globally_ignored_or_hidden_buffer_gives_no_context(start_editor, tmp_path, monkeypatch, source):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    files = {
        "default": {"config/git/ignore": "local.sh"},
        "core.excludesFile": {"gitconfig": f"[core]\nexcludesFile = {tmp_path.as_posix()}/list", "list": "local.*"},
        "repository config": {".git/config": "[core]\nexcludesFile = list", "list": "local.*"},
    }
    write_files(tmp_path, files.get(source, {}))
    with start_editor() as editor:
        editor.open_document("local.sh" if source in files else ".bashrc", FIRST_LINE + "private_step\n")
        editor.open_document("shared.sh", FIRST_LINE + "public_step\n")
        editor.request_suggestions("app.sh", FIRST_LINE)
        assert "public_step" in editor.get_last_prompt() and "private_step" not in editor.get_last_prompt()


def test_ordinary_code_gets_suggestions_and_is_not_redacted(start_editor):
    documents = [
        ("a.py", 'upload(Key="exports/2024/01/orders.csv", Body='),
        ("a.py", 'tokenizer = "meta-llama/Llama-3.1-8B-Instruct" + '),
        ("a.py", f'HEADER = "{PEM_HEADER}"\n# {"3f9a1c07be" * 4}\nx = '),
        ("a.py", f'HEADER = "{PEM_HEADER}"\nAbstractSingletonProxyFactoryBeanBuilder = '),
        ("locales/en/auth.json", '{"title": '),
        (".env.example", "PORT="),
        ("a.py", 'def warn():\n    """Callback for `SecretsOption`: warn once."""\n    count = '),
        ("a.py", 'password = getpass("Enter the '),
    ]
    with start_editor() as editor:
        for name, text in documents:
            assert editor.request_suggestions(name, text), text
            assert text in editor.get_last_prompt()


def test_a_line_with_a_secret_gets_a_suggestion_from_its_redacted_text(start_editor):
    with start_editor() as editor:
        assert editor.request_suggestions("a.py", 'connect(password="hunter2-Xy9", host=')[0].endswith("value")
        assert editor.get_last_prompt().endswith('connect(password="***", host=')


@pytest.mark.parametrize("trigger", [AUTOMATIC, INVOKED])
def test_redaction_placeholder_is_not_suggested_in_a_file_with_literal_asterisks(start_editor, tmp_path, trigger):
    secret = 'PASSWORD = "hunter2-Xy9"\n'
    with start_editor('"***"\n') as editor:
        for own_text, preamble in ((secret, ""), ("", secret)):
            write_files(tmp_path, {".fimprimer": preamble})
            suggestions = editor.request_suggestions("a.py", f'print("***")\n{own_text}BACKUP_KEY = ', trigger)
            assert 'PASSWORD = "***"' in editor.get_last_prompt() and "*" not in "".join(suggestions)


def test_the_status_says_why_a_file_is_excluded(start_editor, tmp_path):
    documents = [
        ("vault.yml", "a: 1", "its path"),
        ("db.yaml", MANIFEST, "Kubernetes Secret"),
        ("notes.txt", f"{PEM_HEADER}\n{'Ab1c' * 16}", "private key"),
    ]
    with start_editor() as editor:
        for name, text, cause in documents:
            assert cause in editor.wait_for_off_status(name, text)
            assert editor.request_suggestions(name, text) == []
    assert (tmp_path / "prompts.log").read_text() == ""


def test_an_allowed_path_may_contain_brackets(start_editor, config_file, tmp_path):
    config_file.write_text(f"allowed_paths = ['{tmp_path / '[id]'}']")
    with start_editor() as editor:
        assert editor.request_suggestions("[id]/vault.yml", "host: ")


def test_only_the_config_file_can_allow_a_path(start_editor, config_file, tmp_path):
    with start_editor(allowed_paths=[str(tmp_path)]) as editor:
        assert editor.request_suggestions("secrets/db.yaml", "host: ") == []
        config_file.write_text(f"allowed_paths = ['{tmp_path / 'secrets'}']")
        assert editor.request_suggestions("secrets/db.yaml", "password: hunter2-Xy9\nhost: ")
        assert "hunter2" not in editor.get_last_prompt()
        assert editor.request_suggestions("vault.yml", "host: ") == []

import os
import tempfile
from contextlib import contextmanager

import pytest

import fim_lsp  # noqa: F401  (configures huggingface_hub before a test module imports it)

pytest.register_assert_rewrite("tests.support", "tests.fakes")
# Triton reads this when it is first imported, which torch may do. `make gpu` sets it to 0.
os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True, scope="session")
def no_user_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, _runtime_folder(patch):
        caches = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{caches}/huggingface"))
        for kind in ("CONFIG", "DATA", "CACHE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind.lower())))
        yield


@pytest.fixture
def own_engines(monkeypatch):
    """The test meets no engine of another's, and leaves none."""
    with _runtime_folder(monkeypatch):
        yield


@contextmanager
def _runtime_folder(patch):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        patch.setenv("XDG_RUNTIME_DIR", folder)
        yield
        if os.listdir(folder):
            from fim_lsp.engine.daemon.address import stop_daemons

            stop_daemons()


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "fim-lsp").mkdir()
    return tmp_path / "fim-lsp" / "config.toml"


# The fixtures below import late: the GPU tests run where only torch and transformers are installed.


@pytest.fixture(scope="session")
def granite():
    """The default CPU model's folder."""
    from fim_lsp.engine.backends.registry import SMALL_MODEL
    from fim_lsp.models.model_files import resolve_model_directory

    return resolve_model_directory(SMALL_MODEL, lambda _: None, include_weights=True)


@pytest.fixture(scope="session")
def vocabulary(granite):
    from fim_lsp.models.tokenizer import ModelTokenizer

    return ModelTokenizer(granite)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with random weights and a byte-level tokenizer that has FIM tokens."""
    from tests.support.models import save_tiny_model, save_tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny")
    save_tiny_model(folder, "qwen2")
    save_tiny_tokenizer(folder)
    return folder

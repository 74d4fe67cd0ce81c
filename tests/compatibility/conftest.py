import tempfile

import pytest

from tests.compatibility.harness import Installation, create_git_repository, create_reproducible_model


@pytest.fixture(scope="session")
def reproducible_model(tiny_model, tmp_path_factory):
    return create_reproducible_model(tiny_model, tmp_path_factory.mktemp("reproducible") / "model")


@pytest.fixture(scope="session")
def git_repository(tmp_path_factory):
    return create_git_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="session")
def runtime_directory(tmp_path_factory):
    """Shared by the tests, so that they start few daemons. It is outside `tmp_path`: a socket path must be short."""
    with tempfile.TemporaryDirectory() as directory:
        yield directory
        Installation(tmp_path_factory.mktemp("teardown"), None, directory).run_command("stop")


@pytest.fixture
def installation(tmp_path, reproducible_model, runtime_directory):
    return Installation(tmp_path.resolve(), reproducible_model, runtime_directory)

"""Fixtures that run the plugin in real Neovim, against the real server with a fake engine."""

import pytest

from tests.editors.neovim.driver import NVIM_EXECUTABLES, build_plugin_config, launch_neovim
from tests.editors.neovim.ground_truth import GROUND_TRUTH_TEXTS
from tests.fakes.ground_truth_engine import build_ground_truth_server_command


@pytest.fixture(scope="module", params=NVIM_EXECUTABLES)
def shared_editor(request, tmp_path_factory):
    with launch_neovim(
        request.param,
        tmp_path_factory.mktemp("nvim"),
        build_plugin_config(cmd=build_ground_truth_server_command(*GROUND_TRUTH_TEXTS)),
    ) as editor:
        editor.wait_for_state("ready")
        yield editor


@pytest.fixture
def editor(shared_editor, tmp_path):
    shared_editor.open_file(tmp_path / "a.py")
    yield shared_editor
    shared_editor.type_keys("<C-\\><C-n>")
    messages = shared_editor.get_messages()
    error = shared_editor.nvim.vvars["errmsg"]
    shared_editor.run_command("silent %bwipeout! | messages clear | let v:errmsg = '' | set completeopt&")
    assert not error
    assert "deprecated" not in messages

"""Command names, flags, settings and their defaults."""

import json
import re

import pytest

from tests.compatibility.public_settings import SETTING_CHOICES, SETTING_DEFAULTS, get_flag_name

TRANSFORM_FLAGS = "--fim-rate=0.9 --cuts=mixed --layouts --length=512 --seed=0"
# SETTINGS stands for the flag of every setting, and `=` precedes a flag's default.
COMMAND_FLAGS = {
    "serve": "SETTINGS --stdio",
    "complete": "SETTINGS --automatic --json --show-prompt",
    "edit": "SETTINGS --json",
    "doctor": "SETTINGS",
    "status": "",
    "stop": "",
    "stats": "--days=14 --json",
    "demo": "SETTINGS",
    "primer": "--tokens --print",
    "models": "SETTINGS --json",
    "models list": "SETTINGS --json",
    "models download": "SETTINGS",
    "models remove": "SETTINGS --cache-only",
    "models tune": "SETTINGS --sample=30",
    "eval": "SETTINGS --kinds --sample=100 --seed=0 --automatic --json --versus",
    "bench": "SETTINGS --peer --peer-chunks=16 --places=60 --seed=0 --pause-ms=120 --plain-only --plot --json --versus",
    "train fim": f"SETTINGS --minutes=15 --epochs=3 --learning-rate=0.0002 --holes=400 {TRANSFORM_FLAGS}",
    "train data": f"SETTINGS --output --no-packing {TRANSFORM_FLAGS}",
    "train judge": "SETTINGS --sample=1000 --seed=0",
    "train editor": "--output --base --minutes=20 --learning-rate=0.001 --sample=5000 --seed=0",
    "adapters list": "",
    "adapters use": "",
    "adapters off": "",
    "adapters remove": "",
}
ARGUMENT_CHOICES = {
    "eval": {"repo", "humaneval", "edits", "prose"},
    "train fim": {"characters", "nodes", "mixed"},
    "train data": {"characters", "nodes", "mixed"},
}


def format_flag_value(value):
    return value if isinstance(value, str) else json.dumps(value)


def parse_flag_descriptions(help_text):
    entries = re.split(r"^  (?=-)", help_text, flags=re.MULTILINE)[1:]
    return {entry.split()[0]: entry for entry in entries}


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_has_its_flags_and_defaults(installation, command):
    expected_defaults = {}
    for entry in COMMAND_FLAGS[command].split():
        if entry == "SETTINGS":
            expected_defaults |= {get_flag_name(name): format_flag_value(v) for name, v in SETTING_DEFAULTS.items()}
        else:
            flag, _, default = entry.partition("=")
            expected_defaults[flag] = default

    help_text = installation.run_command(*command.split(), "--help").stdout

    assert f"fim-lsp {command} " in help_text
    descriptions = parse_flag_descriptions(help_text)
    assert expected_defaults.keys() - descriptions.keys() == set()
    for flag, default in expected_defaults.items():
        if default:
            assert re.search(rf"default:? {re.escape(default)}(?!\.?\w)", descriptions[flag]), descriptions[flag]
    choices = set(",".join(re.findall(r"\{([\w,-]+)\}", help_text)).split(","))
    assert ARGUMENT_CHOICES.get(command, set()) <= choices


def test_version_flag_prints_name_and_version(installation):
    assert re.match(r"fim-lsp \d+\.\d+", installation.run_command("--version").stdout)


def test_every_setting_is_accepted_from_every_source(installation):
    settings = SETTING_DEFAULTS | {"enabled": False}
    config_lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    installation.config_path.write_text("\n".join(["allowed_paths = []", *config_lines]))
    flags = [f"{get_flag_name(name)}={format_flag_value(value)}" for name, value in settings.items()]

    with installation.start_server(*flags, "--clientProcessId=1", settings=settings) as client:
        for name, choices in SETTING_CHOICES.items():
            for choice in choices.split():
                client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": {name: choice}}})
        # Warnings arrive in order, so the first must be about this last change.
        client.send_notification("workspace/didChangeConfiguration", {"settings": {"fim-lsp": {"no_such_name": 1}}})

        assert "no_such_name" in client.wait_for_notification("window/showMessage")["message"]

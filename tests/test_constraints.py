"""constraints.txt pins the dependencies of pyproject.toml, and has no machine-specific pin."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).parents[1]
MACHINE_SPECIFIC_PACKAGES = {"torch", "triton"}


def test_every_dependency_is_pinned_within_its_range_and_without_a_url():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    lines = (REPOSITORY_ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    assert not any(pin.url or pin.name in MACHINE_SPECIFIC_PACKAGES or pin.name.startswith("nvidia") for pin in pins)
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    for requirement in map(Requirement, project["dependencies"] + extras):
        name = canonicalize_name(requirement.name)
        if name not in {*MACHINE_SPECIFIC_PACKAGES, "fim-lsp"}:
            versions = [specifier.version for pin in pins if pin.name == name for specifier in pin.specifier]
            assert versions and all(version in requirement.specifier for version in versions), name

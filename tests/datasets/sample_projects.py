"""Sample sources and git repositories for the dataset, evaluation and training tests."""

import subprocess

MULTIBYTE_SOURCE = "".join(
    f"def größe_{index}(wide):\n    return scale(wide, '🎉', {index})\n\n\n" for index in range(60)
)

PARAMETER_RENAME_TEMPLATE = '''def area{index}({name}, height=2):
    """Measures it.

    :param {name}: In metres.
    :param height: Defaults to 2.
    """
    check(height)
    return {name} * height


def other{index}():
    return area{index}(wide=1)
'''
# Scope analysis does not resolve members, so this rename is scored by the reranker.
MEMBER_RENAME_TEMPLATE = """def area{index}(box):
    box.{name} = 1
    check(box)
    return box.{name} * 2


def other{index}(shape):
    return print(shape.wide, 1)
"""


def run_git(directory, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def commit_all_files(directory):
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "change")


def create_rename_repository(directory, template=PARAMETER_RENAME_TEMPLATE):
    """Commit 12 files made from `template`. Each of the next 12 commits renames `wide` to `size` in one file."""
    run_git(directory, "init")
    for renamed_count in range(13):
        for index in range(12):
            name = "size" if index < renamed_count else "wide"
            (directory / f"f{index}.py").write_text(template.format(index=index, name=name))
        (directory / "secrets.yaml").write_text(f"a: {renamed_count}\n\nb: {renamed_count}\n")
        commit_all_files(directory)
    return directory

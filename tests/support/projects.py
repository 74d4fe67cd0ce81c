"""Temporary projects on disk."""

from fim_lsp.completion.pipeline import CompletionPipeline
from fim_lsp.config.settings import Settings
from fim_lsp.prompt.segment_order import render_prompt
from fim_lsp.retrieval.project import ProjectRegistry
from tests.fakes.scripted_engine import ScriptedEngine, apply_completion


def write_files(directory, files):
    """Write `files`, which maps relative paths to texts, as UTF-8 without newline translation."""
    for name, text in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


class ProjectFixture:
    """An indexed project in `directory`, with a completion pipeline for the document `name`."""

    def __init__(self, directory, files, name="app.py", **settings):
        write_files(directory, files)
        path = str(directory / name)
        self.warnings = []
        self.engine = ScriptedEngine("Q")
        registry = ProjectRegistry(lambda: [str(directory)], warn=self.warnings.append)
        self.project = registry.get_project(path).wait_until_indexed()
        self.pipeline = CompletionPipeline(self.engine, Settings(**settings), path, project=self.project)

    def render_prompt(self, source):
        """Return the prompt of an invoked request at `$0` in `source`."""
        apply_completion(self.pipeline, source, invoked=True)
        request = self.engine.requests[-1]
        return render_prompt(request.prompt, request.forced_prefix)

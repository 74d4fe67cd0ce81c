"""Runs requests on a remote engine without a language server."""

import asyncio
from contextlib import asynccontextmanager

from fim_lsp.completion.engine_config import build_engine_config
from fim_lsp.config.settings import Settings
from fim_lsp.engine.factory import start_engine
from fim_lsp.engine.protocol import GenerationRequest


@asynccontextmanager
async def open_remote_engine(server, statuses=None, **setting_overrides):
    """Yield an engine for `server`. Its status changes are appended to `statuses`."""
    if statuses is None:
        statuses = []
    settings = Settings(**{"engine_url": server.url, "engine_kind": server.kind} | setting_overrides)
    engine = start_engine(build_engine_config(settings), statuses.append)
    try:
        yield engine
    finally:
        await engine.close()


async def collect_outputs(engine, prompt=("#\n",), **request_fields):
    return [output async for output in engine.generate(GenerationRequest(prompt, **request_fields))]


def generate_remote_outputs(server, setting_overrides=None, **request_fields):
    """Run one request on a new engine, and return its outputs."""

    async def run_request():
        async with open_remote_engine(server, **(setting_overrides or {})) as engine:
            return await collect_outputs(engine, **request_fields)

    return asyncio.run(run_request())


def join_output_text(outputs):
    """Return the text of `outputs`, the last of which is the FinishEvent."""
    return "".join(delta.text for delta in outputs[:-1])

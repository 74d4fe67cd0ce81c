"""Count the tokens that a remote server prefills and decodes in a typing replay, using `llama-server --metrics`.

python -m scripts.count_remote_tokens URL DIRECTORY...
"""

import re
import sys
import time
from collections import defaultdict
from pathlib import Path

import httpx2
import numpy as np

from fim_lsp.benchmarks.fim_lsp_client import FimLspClient
from fim_lsp.benchmarks.lsp_client import LspClient
from fim_lsp.benchmarks.typing_replay import TypingSimulator
from fim_lsp.datasets.replay_samples import select_replay_samples
from fim_lsp.datasets.workspace_copy import copy_workspaces, remove_sample_lines

SAMPLE_COUNT = 12
SEED = 4
POLL_INTERVAL_SECONDS = 0.15


def parse_metric(metrics_text, name):
    return float(re.search(rf"^llamacpp:{name} (.*)", metrics_text, re.MULTILINE)[1])


def read_token_counts(url):
    """Return the server's total prefilled and decoded token counts.

    This waits until the server is idle, so that prefetch requests are counted in full, as they would be on a GPU.
    """
    previous_counts = None
    while True:
        text = httpx2.get(url + "/metrics", trust_env=False, timeout=60).text
        counts = [parse_metric(text, "prompt_tokens_total"), parse_metric(text, "tokens_predicted_total")]
        if counts == previous_counts and parse_metric(text, "requests_processing") == 0:
            return np.array(counts)
        previous_counts = counts
        time.sleep(POLL_INTERVAL_SECONDS)


class TokenCountingClient:
    """A `CompletionClient` that records the tokens of each request that it forwards to `client`."""

    def __init__(self, client, url):
        self._client = client
        self._url = url
        self.token_counts_by_request_kind = defaultdict(list)

    def open_sample(self, sample, prefix):
        self._client.open_sample(sample, prefix)
        self._request_kind = "cursor jump"
        self._previous_counts = read_token_counts(self._url)

    def request_completion(self, prefix, suffix, *, accepted):
        completion = self._client.request_completion(prefix, suffix, accepted=accepted)
        counts = read_token_counts(self._url)
        self.token_counts_by_request_kind[self._request_kind].append(counts - self._previous_counts)
        self._request_kind = "keystroke"
        self._previous_counts = counts
        return completion


def main(url, *directories):
    with copy_workspaces(list(map(Path, directories))) as workspace_copies:
        for work_ahead in ("never", "always"):
            with LspClient() as lsp_client:
                settings = {"engine": {"url": url, "kind": "llama.cpp"}, "work_ahead": work_ahead, "statistics": False}
                client = TokenCountingClient(FimLspClient(lsp_client, settings, workspace_copies), url)
                simulator = TypingSimulator(client, pause_seconds=0)
                for sample in select_replay_samples(workspace_copies, SAMPLE_COUNT, SEED):
                    with remove_sample_lines(sample):
                        simulator.replay_sample(sample)
            for request_kind, token_counts in client.token_counts_by_request_kind.items():
                mean_prefilled, mean_decoded = np.mean(token_counts, axis=0)
                label = f"work_ahead {work_ahead}, {request_kind} ({len(token_counts)} requests)"
                print(f"{label}: {mean_prefilled:.1f} tokens prefilled, {mean_decoded:.1f} decoded")


if __name__ == "__main__":
    main(*sys.argv[1:])

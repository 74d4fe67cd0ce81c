import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import fim_lsp
from fim_lsp.benchmarks.llama_vim_baseline import LlamaVimBaseline
from fim_lsp.benchmarks.typing_replay import TimedCompletion
from fim_lsp.cli.main import main
from fim_lsp.datasets.replay_samples import select_replay_samples

PACKAGE_DIRECTORY = Path(fim_lsp.__file__).parent
TIMINGS = {"prompt_ms": 2000, "predicted_n": 6, "predicted_ms": 100}


@pytest.fixture
def mock_llama_server():
    """Yields the URL of a server that sends a constant response, and the list of request bodies."""
    request_bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request_bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"content": "  total = 0\n  more", "timings": TIMINGS}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", request_bodies
        server.shutdown()


def test_baseline_sends_llama_vim_requests_and_serves_type_through_from_its_cache(mock_llama_server):
    url, request_bodies = mock_llama_server
    baseline = LlamaVimBaseline(url, head_start_ms=120, chunk_count=0)
    text_above = "up\n" * 300
    suffix = "\ndown" * 100

    assert baseline.request_completion(text_above + "  ", suffix, accepted=False).line == "  total = 0"
    body = request_bodies[-1]
    assert (body["input_prefix"], body["prompt"], body["n_indent"]) == ("up\n" * 256, "", 0)
    assert body["input_suffix"] == "\ndown" * 64 + "\n"

    assert baseline.request_completion(text_above + "  to", suffix, accepted=False) == TimedCompletion(0, "  total = 0")
    baseline.request_completion(text_above + "  x", suffix, accepted=False)
    assert len(request_bodies) == 3
    assert (request_bodies[-1]["prompt"], request_bodies[-1]["n_indent"]) == ("  x", 2)


def test_baseline_prefills_and_sends_chunks_of_recently_opened_files(mock_llama_server):
    url, request_bodies = mock_llama_server
    baseline = LlamaVimBaseline(url, head_start_ms=120, chunk_count=2)
    samples = select_replay_samples([PACKAGE_DIRECTORY], 4, seed=0)
    for sample in samples:
        baseline.open_sample(sample, sample.text_above)
    baseline.request_completion(samples[-1].text_above, samples[-1].text_below, accepted=False)

    prefill_body, completion_body = request_bodies[-2:]
    assert prefill_body["n_predict"] == 0
    assert prefill_body["input_extra"] == completion_body["input_extra"]
    for sample, chunk in zip(samples[1:3], completion_body["input_extra"], strict=True):
        assert sample.lines[0] in chunk["text"]


def test_bench_command_reports_fim_lsp_and_the_baseline(granite, mock_llama_server, capsys, tmp_path):
    url, _ = mock_llama_server
    plot_path = tmp_path / "latencies.svg"
    arguments = ["bench", str(PACKAGE_DIRECTORY), "--places", "2", "--pause-ms", "0", "--peer", url, "--json"]
    assert main([*arguments, "--versus", "min_probability=1", "--plot", str(plot_path)]) == 0

    result = json.loads(capsys.readouterr().out)
    assert result["fim-lsp"]["keystrokes saved %"] > result["llama.vim"]["keystrokes saved %"]
    assert result["fim-lsp, human typing"]["move: requests"] == 2
    assert result["versus"]["keystrokes saved %"] == 0
    assert "jump: p50 ms" in result["times better"]
    assert (result["llama.vim"]["engine: prefill tok/s"], result["llama.vim"]["engine: writing tok/s"]) == (512, 50)
    assert (result["fim-lsp"]["windows"], result["fim-lsp"]["engines"]) == (4, 1)
    assert "llama.vim, after a keystroke" in plot_path.read_text()

"""A mock server for the completions API of vLLM and SGLang, on the loopback interface, backed by a table model.

Fields, limits and response formats are those of vLLM 0.36.0 (entrypoints/openai/completion/protocol.py and
serving.py, sampling_params.py) and SGLang 1.0.1 (srt/entrypoints/openai/protocol.py, serving_completions.py and
serving_base.py). Both ignore an unknown field. The mock rejects one, so that a misspelled field fails a test.
"""

import json
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import numpy as np

from tests.fakes.table_model import TableModelRunner

MODEL_NAME = "ibm-granite/granite-4.0-350m"
COMMON_FIELDS = {
    "model",
    "prompt",
    "max_tokens",
    "stream",
    "temperature",
    "repetition_penalty",
    "logprobs",
    "logit_bias",
    "stop",
    "stop_token_ids",
    "skip_special_tokens",
    "return_token_ids",
}
FIELDS_BY_KIND = {
    "vllm": COMMON_FIELDS | {"allowed_token_ids", "logprob_token_ids", "return_tokens_as_token_ids"},
    "sglang": COMMON_FIELDS,
}
MAX_LENGTH_BY_FIELD = {"stop": 4, "stop_token_ids": 128, "allowed_token_ids": 1024, "logprob_token_ids": 128}
MAX_TOP_LOGPROB_COUNT = 20
EVENTS_BY_FAULT = {
    "error": [{"error": {"message": "EngineCore died", "type": "InternalServerError", "code": 500}}],
    "abort": [{"choices": [{"index": 0, "text": "", "finish_reason": "abort"}]}],
    "empty": [{"choices": []}, {"choices": [{"text": "", "logprobs": None, "finish_reason": "stop"}]}],
    "malformed": [{"message": {"role": "assistant"}}],
}


class GeneratedToken(NamedTuple):
    token_id: int
    logprob: float
    top_logprobs: dict[int, float]


class FakeInferenceServer(ThreadingHTTPServer):
    def __init__(self, kind, tokenizer, table, port):
        super().__init__(("127.0.0.1", port), RequestHandler)
        self.kind = kind
        self.tokenizer = tokenizer
        self.table = table
        self.model_runner = TableModelRunner(tokenizer, table)
        self.url = f"http://127.0.0.1:{self.server_port}"

        # Tests may change these.
        self.model_names = [MODEL_NAME]
        self.api_key = None
        # Injected into completions: an HTTP status code, "hang", "truncate", "redirect" or a key of EVENTS_BY_FAULT.
        self.fault = None
        # With None, there is no /tokenize route.
        self.tokenize = tokenizer.encode
        self.returns_token_ids = True
        self.tokens_per_event = 1

        # Recorded for assertions.
        self.completion_bodies = []
        self.request_paths = []
        self.session_ids = set()
        self.connection_count = 0
        self.hung_request_count = 0


@contextmanager
def run_fake_server(kind, tokenizer, table, port=0):
    with FakeInferenceServer(kind, tokenizer, table, port) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connection_count += 1
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.request_paths.append(self.path)
        server.session_ids.add(self.headers["X-Session-ID"])
        if server.api_key and self.headers["Authorization"] != f"Bearer {server.api_key}":
            self._send_json(401, {"error": "Unauthorized"})
        elif self.path == "/v1/models":
            models = [
                {"id": name, "object": "model", "root": name, "max_model_len": 8192} for name in server.model_names
            ]
            self._send_json(200, {"object": "list", "data": models})
        elif self.path == "/tokenize" and server.tokenize:
            self._send_json(200, {"tokens": server.tokenize(body["prompt"])})
        elif self.path == "/v1/completions":
            server.completion_bodies.append(body)
            self._handle_completion(body)
        else:
            self._send_json(404, {"detail": "Not Found"})

    do_POST = do_GET

    def _handle_completion(self, body):
        fault = self.server.fault
        invalid_fields = self._find_invalid_fields(body)
        if invalid_fields:
            self._send_error(400, f"bad field {invalid_fields[0]}")
        elif isinstance(fault, int):
            self._send_error(fault, "The queue is full")
        elif fault == "redirect":
            self._send_json(307, {}, Location=self.server.url + "/elsewhere")
        elif fault == "hang":
            self.server.hung_request_count += 1
            # Until the client closes the connection.
            select.select([self.connection], [], [], 60)
            self.server.hung_request_count -= 1
        else:
            self._stream_completion(body, fault)

    def _find_invalid_fields(self, body):
        invalid_fields = list(body.keys() - FIELDS_BY_KIND[self.server.kind])
        invalid_fields += [name for name, limit in MAX_LENGTH_BY_FIELD.items() if len(body.get(name, ())) > limit]
        if body["logprobs"] > MAX_TOP_LOGPROB_COUNT:
            invalid_fields.append("logprobs")
        return invalid_fields

    def _stream_completion(self, body, fault):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in EVENTS_BY_FAULT.get(fault) or self._generate_events(body):
            self._send_chunk(f": ping\n\ndata: {json.dumps(event, ensure_ascii=False)}\n\n")
            if fault == "truncate" and body["max_tokens"] > 1:
                self.close_connection = True
                return
        self._send_chunk("data: [DONE]\n\n")
        self._send_chunk("")

    def _generate_events(self, body):
        server = self.server
        tokens, finish_reason = self._generate_tokens(body)
        for start in range(0, len(tokens), server.tokens_per_event):
            end = start + server.tokens_per_event
            event_tokens = tokens[start:end]
            token_ids = [token.token_id for token in event_tokens]
            logprobs = {
                "tokens": [self._format_token(token_id, body) for token_id in token_ids],
                "token_logprobs": [token.logprob for token in event_tokens],
                "top_logprobs": [
                    {self._format_token(token_id, body): logprob for token_id, logprob in token.top_logprobs.items()}
                    for token in event_tokens
                ],
            }
            choice = {
                "index": 0,
                "text": b"".join(map(server.tokenizer.get_token_bytes, token_ids)).decode(errors="ignore"),
                "logprobs": logprobs,
                "finish_reason": finish_reason if end >= len(tokens) else None,
            }
            if server.returns_token_ids:
                choice["token_ids"] = token_ids
            yield {"object": "text_completion", "choices": [choice]}

    def _generate_tokens(self, body):
        """Return the generated tokens and the finish reason."""
        sequence = list(body["prompt"])
        tokens = []
        while True:
            token = self._generate_token(sequence, body)
            tokens.append(token)
            sequence.append(token.token_id)
            if token.token_id in body["stop_token_ids"]:
                return tokens, "stop"
            if len(tokens) == body["max_tokens"]:
                return tokens, "length"

    def _generate_token(self, sequence, body):
        """vLLM reports the model's raw logprobs, and SGLang those after `logit_bias`."""
        logprobs = self.server.model_runner.compute_logprobs(sequence)
        biased_logits = logprobs.copy()
        for token_id, bias in body.get("logit_bias", {}).items():
            biased_logits[int(token_id)] += bias
        if body.get("allowed_token_ids"):
            token_id = max(body["allowed_token_ids"], key=logprobs.__getitem__)
        else:
            token_id = int(biased_logits.argmax())
        if "logit_bias" in body and self.server.kind == "sglang":
            logprobs = biased_logits - np.log(np.exp(biased_logits).sum())
        top_ids = body.get("logprob_token_ids") or np.argsort(-logprobs, kind="stable")[: body["logprobs"]].tolist()
        return GeneratedToken(token_id, logprobs[token_id], {top_id: logprobs[top_id] for top_id in top_ids})

    def _format_token(self, token_id, body):
        if body.get("return_tokens_as_token_ids"):
            return f"token_id:{token_id}"
        for name, special_token_id in self.server.tokenizer.special_token_ids.items():
            if special_token_id == token_id:
                return name
        token_bytes = self.server.tokenizer.get_token_bytes(token_id)
        try:
            return token_bytes.decode()
        except UnicodeDecodeError:
            return token_bytes.decode("latin-1")

    def _send_error(self, status_code, message):
        error = {"message": message, "type": "BadRequestError", "param": None, "code": status_code}
        self._send_json(status_code, {"error": error} if self.server.kind == "vllm" else {"object": "error", **error})

    def _send_json(self, status_code, body, **headers):
        content = json.dumps(body).encode()
        self.send_response(status_code)
        self.send_header("Content-Length", len(content))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _send_chunk(self, text):
        content = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

"""Drives fim-lsp only through its command line, stdio and files. Nothing in this directory imports the package."""

import json
import os
import queue
import random
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

COMMAND = [sys.executable, "-m", "fim_lsp"]
REPOSITORY = Path(__file__).parents[2]
SAMPLES = Path(__file__).with_name("samples")
TIMEOUT_SECONDS = 300

# The first call changes between the two versions, so the second is a next-edit candidate. The change is to a method:
# a renamed variable would bypass the reranker.
OLD_SOURCE = """def fetch_all(client):
    users = client.get("users", timeout=10)
    print("fetched")
    groups = client.get("groups", timeout=10)
    return users, groups
"""
NEW_SOURCE = OLD_SOURCE.replace("client.get", "client.load", 1)


class Installation:
    """One user's config, data and model directories, all under `root`."""

    def __init__(self, root, model_directory, runtime_directory):
        self.root = root
        self.model_directory = model_directory
        self.config_path = root / "config" / "fim-lsp" / "config.toml"
        self.data_directory = root / "data" / "fim-lsp"
        self.project_directory = root / "project"
        for directory in (self.config_path.parent, self.data_directory, self.project_directory):
            directory.mkdir(parents=True, exist_ok=True)
        self.model_flags = ["--model", model_directory, "--device", "cpu", "--max-tokens", "8"]
        self.environment = os.environ | {
            "XDG_CONFIG_HOME": str(root / "config"),
            "XDG_DATA_HOME": str(root / "data"),
            "XDG_RUNTIME_DIR": str(runtime_directory),
            "HF_HUB_OFFLINE": "1",
            # argparse wraps help text at this width.
            "COLUMNS": "1000",
        }

    def run_command(self, *arguments, check=True):
        result = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            env=self.environment,
            cwd=self.project_directory,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json").stdout)

    def write_source(self, name, text):
        path = self.project_directory / name
        path.write_text(text, "utf-8")
        return path

    @contextmanager
    def start_server(self, *flags, capabilities=None, settings=None):
        with subprocess.Popen(
            [*COMMAND, "serve", "--stdio", *map(str, flags)],
            env=self.environment,
            cwd=self.project_directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            try:
                client = LspClient(process)
                client.initialize(self.project_directory, capabilities or {}, settings or {})
                yield client
                client.send_request("shutdown", None)
                client.send_notification("exit", None)
                process.wait(TIMEOUT_SECONDS)
            finally:
                process.kill()


class LspClient:
    def __init__(self, process):
        self._process = process
        self._incoming = queue.Queue()
        self._request_id = 0
        self.unconsumed_messages = []
        threading.Thread(target=self._read_messages, daemon=True).start()

    def initialize(self, root, capabilities, settings):
        params = {"processId": None, "rootUri": root.as_uri(), "capabilities": capabilities}
        self.initialize_result = self.send_request("initialize", params | {"initializationOptions": settings})
        self.send_notification("initialized", {})

    def send_notification(self, method, params):
        self._write_message({"method": method, "params": params})

    def send_request(self, method, params):
        self._request_id += 1
        self._write_message({"id": self._request_id, "method": method, "params": params})
        response = self._wait_for_message(lambda message: "method" not in message and message["id"] == self._request_id)
        assert "error" not in response, response
        return response["result"]

    def wait_for_notification(self, method, predicate=lambda params: True):
        message = self._wait_for_message(
            lambda message: message.get("method") == method and predicate(message["params"])
        )
        return message["params"]

    def wait_for_state(self, state):
        return self.wait_for_notification("fim-lsp/status", lambda params: params["state"] == state)

    def open_document(self, path):
        document = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": path.read_text("utf-8")}
        self.send_notification("textDocument/didOpen", {"textDocument": document})

    def change_document(self, path, version, edits):
        changes = [{"range": edit["range"], "text": edit["newText"]} for edit in edits]
        document = {"uri": path.as_uri(), "version": version}
        self.send_notification("textDocument/didChange", {"textDocument": document, "contentChanges": changes})

    def request_inline_items(self, path, line, character, *, invoked):
        params = make_position_params(path, line, character) | {"context": {"triggerKind": 1 if invoked else 2}}
        return self.send_request("textDocument/inlineCompletion", params)["items"]

    def _wait_for_message(self, predicate):
        while True:
            for index, message in enumerate(self.unconsumed_messages):
                if predicate(message):
                    return self.unconsumed_messages.pop(index)
            try:
                message = self._incoming.get(timeout=120)
            except queue.Empty:
                message = None
            assert message, f"The expected message did not arrive. Received: {self.unconsumed_messages}"
            self.unconsumed_messages.append(message)

    def _write_message(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._process.stdin.flush()

    def _read_messages(self):
        content_length = 0
        while header := self._process.stdout.readline():
            if header.lower().startswith(b"content-length:"):
                content_length = int(header.partition(b":")[2])
            elif header == b"\r\n":
                self._incoming.put(json.loads(self._process.stdout.read(content_length)))
        self._incoming.put(None)


def make_position_params(path, line, character):
    return {"textDocument": {"uri": path.as_uri()}, "position": {"line": line, "character": character}}


def make_text_edit(line, start_character, end_character, new_text):
    start, end = ({"line": line, "character": character} for character in (start_character, end_character))
    return {"range": {"start": start, "end": end}, "newText": new_text}


def create_reproducible_model(tiny_model, output_directory):
    """Write a one-layer model with the tokenizer of `tiny_model`.

    The sample adapter stores a fingerprint of its base weights, so they must not depend on torch's random generator.
    """
    width, vocabulary_size = 64, 512
    output_directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(tiny_model / "tokenizer.json", output_directory)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 1,
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": width // 2,
        "vocab_size": vocabulary_size,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 8192,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    (output_directory / "config.json").write_text(json.dumps(config))
    row_counts = {"model.embed_tokens": vocabulary_size, "lm_head": vocabulary_size}
    row_counts |= {f"model.layers.0.self_attn.{name}_proj": width for name in "qkvo"}
    row_counts |= {f"model.layers.0.mlp.{name}_proj": width for name in ("gate", "up", "down")}
    generator = random.Random(0)
    tensors = {}
    for name, row_count in row_counts.items():
        values = [(generator.random() - 0.5) / 2 for _ in range(row_count * width)]
        tensors[f"{name}.weight"] = np.array(values, np.float32).reshape(row_count, width)
    for name in ("model.norm", "model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm"):
        tensors[f"{name}.weight"] = np.ones(width, np.float32)
    save_file(tensors, output_directory / "model.safetensors", {"format": "pt"})
    return output_directory


def create_git_repository(directory, file_count=14):
    """Write `file_count` modules, then commit a change to each that repeats one edit at some of its possible sites."""

    def commit_all():
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["add", "."], [*identity, "commit", "-qm", "Update a module"]):
            subprocess.run(["git", *arguments], cwd=directory, check=True)

    def write_module(index, method):
        lines = [f"def fetch_group_{index}(client, region):", '    """Fetch every resource of `region`."""']
        lines += [f'    users_{index} = client.{method}("users/{index}")', "    print(region)", ""]
        lines += [f'    groups_{index} = client.{method}("groups/{index}")', "    print(client)", ""]
        lines += [f"    lock_{index} = LOCKS.get(region)", f"    return users_{index}, groups_{index}"]
        (directory / f"module_{index}.py").write_text("\n".join(lines) + "\n")

    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(["git", "init", "-q"], cwd=directory, check=True)
    for index in range(file_count):
        write_module(index, method="get")
    commit_all()
    for index in range(file_count):
        write_module(index, method="load")
        commit_all()
    return directory

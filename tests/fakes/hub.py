"""A mock Hugging Face hub on the loopback interface, which serves one model or none."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT_HASH = "1" * 40
LFS_SUFFIX = ".safetensors"
URL_VARIABLES = ["HF_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"]


@contextmanager
def run_mock_hub(directory=None, truncated=(), errors=None, corrupted=(), user_agents=None):
    """Serve `directory`. Yield the environment variables that send all traffic here, and the requested paths.

    The connection closes halfway through the files named in `truncated`. Those in `corrupted` are served as zeros.
    `errors` maps a substring of a path to a status and an X-Error-Code. `user_agents` collects that header.
    """
    files = {path.name: path.read_bytes() for path in directory.iterdir()} if directory else {}
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            if user_agents is not None:
                user_agents.append(self.headers["User-Agent"])
            for substring, (status, error_code) in (errors or {}).items():
                if substring in self.path:
                    self.send_response(status)
                    self.send_header("X-Error-Code", error_code)
                    self.send_header("Content-Length", "0")
                    self.end_headers()
                    return
            file_name = self.path.partition("?")[0].rpartition("/")[2]
            if "/tree/" in self.path:
                listing = [_describe_file(path, content) for path, content in files.items()]
                body = json.dumps(listing).encode()
            elif "/api/" in self.path:
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "test/tiny", "sha": COMMIT_HASH, "siblings": siblings}).encode()
            else:
                body = files.get(file_name, b"")
            range_start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
            if range_start:
                self.send_response(206)
            elif files and body:
                self.send_response(200)
            else:
                self.send_response(404)
            etag = hashlib.sha256(body).hexdigest() if file_name.endswith(LFS_SUFFIX) else _compute_blob_id(body)
            if file_name in corrupted:
                body = bytes(len(body))
            self.send_header("Content-Length", len(body) - range_start)
            self.send_header("ETag", etag)
            self.send_header("X-Repo-Commit", COMMIT_HASH)
            self.end_headers()
            if self.command == "GET":
                range_end = len(body) // 2 if file_name in truncated else len(body)
                self.wfile.write(body[range_start:range_end])

        do_HEAD = do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield dict.fromkeys(URL_VARIABLES, f"http://127.0.0.1:{server.server_port}"), requested_paths
        finally:
            server.shutdown()


def _describe_file(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": _compute_blob_id(content)}
    if not path.endswith(LFS_SUFFIX):
        return entry
    sha256 = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {len(content)}\n".encode()
    lfs = {"oid": sha256, "size": len(content), "pointerSize": len(pointer)}
    return entry | {"oid": _compute_blob_id(pointer), "lfs": lfs}


def _compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()

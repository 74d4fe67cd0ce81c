"""The HTTP client for the server at `engine.url`. Every failure becomes a UserError that names its cause."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha256
from typing import Any

import httpx2
from msgspec import DecodeError, json

from fim_lsp.common.errors import UserError

API_KEY_VARIABLE = "FIM_LSP_API_KEY"
CONNECT_TIMEOUT_SECONDS = 3
MAX_ERROR_MESSAGE_LENGTH = 240

JsonObject = dict[str, Any]


class RouteNotFoundError(UserError):
    """The server responded with status 404 or 405."""


class HttpConnection:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        # The total duration of the consecutive waits that were cancelled. See `enforce_timeout`.
        self._cancelled_wait_seconds = 0.0
        try:
            # No proxy and no redirect: the user's code is sent only to `url`.
            self._client = httpx2.AsyncClient(
                base_url=url.rstrip("/").removesuffix("/v1"),
                headers=_build_headers(),
                trust_env=False,
                verify=httpx2.create_ssl_context(),
                timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
            )
        except httpx2.InvalidURL as error:
            raise UserError(f"`engine.url` is not valid: {error}.") from error
        except OSError as error:
            raise UserError(f"Cannot read the certificates that SSL_CERT_FILE names: {error}.") from error
        # For messages. It excludes any password in `url`.
        self.host = self._client.base_url.netloc.decode()

    async def request_json(
        self,
        route: str,
        body: JsonObject | None = None,
        *,
        min_timeout_seconds: float = 0,
        query: JsonObject | None = None,
    ) -> JsonObject:
        """POST `body` to `route`, or GET `route` if there is no `body`. Return the decoded response."""
        with self.translate_errors():
            async with self.enforce_timeout(min_timeout_seconds):
                response = await self._client.request("POST" if body else "GET", route, json=body, params=query)
            await self._raise_for_status(response)
            return json.decode(response.content, type=JsonObject)

    async def stream_events(self, route: str, body: JsonObject) -> AsyncGenerator[JsonObject, None]:
        """POST `body`, and yield each server-sent event, or each of Ollama's JSON lines.

        Closing the generator early closes the socket, which cancels the request on the server.
        """
        with self.translate_errors():
            async with self._client.stream("POST", route, json=body) as response:
                await self._raise_for_status(response)
                partial_line = b""
                # Not `aiter_lines`, which also splits at characters that JSON does not escape, such as U+2028.
                async for received_bytes in response.aiter_bytes():
                    *lines, partial_line = (partial_line + received_bytes).split(b"\n")
                    for line in lines:
                        payload = line.removeprefix(b"data:").strip()
                        if not payload.startswith(b"{"):
                            continue
                        event = json.decode(payload, type=JsonObject)
                        if event.get("error"):
                            raise self.make_error(f"failed: {_extract_error_message(payload)}")
                        yield event

    async def close(self) -> None:
        await self._client.aclose()

    def make_error(self, description: str) -> UserError:
        """`description` completes the sentence "The engine at HOST ..."."""
        return UserError(f"The engine at {self.host} {description.rstrip('.')}.")

    @asynccontextmanager
    async def enforce_timeout(self, min_timeout_seconds: float = 0) -> AsyncIterator[None]:
        """Raise UserError if the block exceeds the larger of `engine.timeout_seconds` and `min_timeout_seconds`.

        The time of a cancelled wait counts toward the next one. Each keystroke cancels a wait, so otherwise a hung
        server would not be detected while the user types.
        """
        timeout_seconds = max(min_timeout_seconds, self._timeout_seconds)
        started_at = time.monotonic()
        previous_wait_seconds = self._cancelled_wait_seconds
        self._cancelled_wait_seconds = 0.0
        try:
            async with asyncio.timeout(timeout_seconds - previous_wait_seconds):
                yield
        except asyncio.CancelledError:
            self._cancelled_wait_seconds = previous_wait_seconds + time.monotonic() - started_at
            raise
        except TimeoutError:
            hint = "If it is only slow, raise `engine.timeout_seconds`"
            raise self.make_error(f"did not respond within {timeout_seconds:g} s. {hint}") from None

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert transport errors, and errors from parsing a response, to UserError."""
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            hint = "Check that it is running, and check `engine.url`, including its scheme"
            raise self.make_error(f"cannot be reached: {str(error) or 'timed out'}. {hint}") from error
        except httpx2.HTTPError as error:
            raise self.make_error("sent an incomplete response") from error
        except (DecodeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.make_error("sent a response in an unexpected format. Check `engine.kind`") from error

    async def _raise_for_status(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        status_code = response.status_code
        message = _extract_error_message(await response.aread()) or response.reason_phrase
        if status_code in (401, 403):
            problem = "rejected the API key" if "Authorization" in self._client.headers else "requires an API key"
            raise self.make_error(f"{problem} ({status_code}). Set {API_KEY_VARIABLE} in the editor's environment")
        if status_code in (404, 405):
            hint = "Check `engine.url`, `engine.kind` and `engine.model`"
            error = self.make_error(f"returned HTTP {status_code} for {response.url.path}: {message}. {hint}")
            raise RouteNotFoundError(*error.args)
        raise self.make_error(f"returned HTTP {status_code}: {message}")


def _build_headers() -> dict[str, str]:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise UserError(f"{API_KEY_VARIABLE} contains a character that is not printable ASCII.")
    # A router sends all requests with the same session id to one replica, which has their prompts cached.
    session_id = sha256(os.fsencode(os.path.expanduser("~") + socket.gethostname())).hexdigest()[:16]
    headers = {"X-Session-ID": session_id}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key}"
    return headers


def _extract_error_message(body: bytes) -> str:
    """Return the message in a JSON error `body`, or "" if it is not JSON. Each kind of server nests it differently."""
    try:
        value = json.decode(body)
    except DecodeError:
        return ""
    for field_name in ("error", "message", "detail"):
        if isinstance(value, dict):
            value = value.get(field_name, value)
    return " ".join(str(value).split())[:MAX_ERROR_MESSAGE_LENGTH].rstrip(".")

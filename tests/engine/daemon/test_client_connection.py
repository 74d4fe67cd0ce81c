from multiprocessing import Pipe

import pytest
from msgspec import json

from fim_lsp.engine.daemon.client_connection import ClientConnection
from fim_lsp.engine.daemon.messages import EngineResponse
from fim_lsp.engine.protocol import TextDelta


@pytest.mark.timeout(20)
def test_sending_does_not_block_while_the_client_is_not_reading():
    daemon_end, client_end = Pipe()
    client = ClientConnection(daemon_end)
    request_ids = list(range(1, 201))

    # 2 MB is more than a socket buffers.
    for request_id in request_ids:
        client.send_output(request_id, TextDelta("x" * 10_000, 1.0))
    assert client.has_unsent_responses
    client.close()

    assert [json.decode(client_end.recv_bytes(), type=EngineResponse).request_id for _ in request_ids] == request_ids
    with pytest.raises(EOFError):
        client_end.recv_bytes()

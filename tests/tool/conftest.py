import threading

import pytest

from tool.smoke import mock_vllm


@pytest.fixture
def serve():
    """Starts a mock server with a fault, and gives its address. `serve.servers` holds them."""

    def start(fault=None, **settings):
        start.servers.append(server := mock_vllm.Server(fault, **settings))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    start.servers = []
    yield start
    for server in start.servers:
        server.closing.set()
        server.shutdown()
        server.server_close()

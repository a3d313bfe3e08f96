import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def routed():
    """A server with only the `routes` that a test gives it.

    A route is a function of the request's JSON and the handler. It returns a body, or a status and a body.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            made.seen.append((self.path, self.headers["Authorization"]))
            route = made.routes.get(self.path, lambda *_: (404, {}))
            answer = route(json.loads(body) if body.startswith(b"{") else body, self)
            if answer is not None:
                status, body = answer if isinstance(answer, tuple) else (200, answer)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.url = [], f"http://127.0.0.1:{made.server_port}"
        made.routes = {"/v1/models": lambda *_: {"data": [{"id": "mock"}]}}
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()

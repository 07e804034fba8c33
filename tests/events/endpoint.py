"""An HTTP server on loopback that records what it is sent, and fails on request."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from airflow_snowlineage.deliver.transport import create_transport


class Endpoint(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.accepted = []
        self.answer = lambda event: 201

    def transport(self, **config):
        return create_transport(http(self.url, **config), "the test")

    def completed(self):
        """The last part of the name of each table that has arrived, in order."""
        outputs = (output for event in self.accepted for output in event.get("outputs", ()))
        return [output["name"].rpartition(".")[2] for output in outputs]


def http(url, **config):
    return {"type": "http", "url": url, "retry": {"backoff_factor": 0}, **config}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answer(event)
        if status == 201:
            self.server.accepted.append(event)
        # As a careless server might, it repeats the request's credentials.
        self._reply(status, f"no good: {self.path} {self.headers}" if status >= 400 else "")

    def do_GET(self):
        self._reply(200, "a login page")

    def _reply(self, status, text):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Location", "/login")
            self.send_header("Retry-After", "3600")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

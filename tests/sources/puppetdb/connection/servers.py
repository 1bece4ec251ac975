"""Loopback servers for what a mock cannot do: stall, drip, hang up and speak TLS."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, load_settings

HEAD = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"


def connect(urls, **options):
    return PuppetDB(load_settings(ConnectionOptions(urls=urls, **options)))


def fetch(urls, **options):
    with connect(urls, **options) as puppetdb:
        return list(puppetdb.rows("nodes {}"))


def answer(rows):
    return lambda request: request.wfile.write(HEAD + json.dumps(rows).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(self)
        self.server.asked.set()
        self.server.script(self)

    def do_CONNECT(self):
        """Be a proxy whose tunnels all lead to the server `behind` it."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.behind.finish_request(self.connection, self.client_address)


class _Server(ThreadingHTTPServer):
    def finish_request(self, request, address):
        # Many tests make the client hang up.
        with suppress(OSError):
            if self.tls is None:
                super().finish_request(request, address)
                return
            with self.tls.wrap_socket(request.dup(), server_side=True) as wrapped:
                super().finish_request(wrapped, address)

    def shutdown_request(self, request):
        # Closing with unread data would reset the connection, and lose a TLS alert.
        with suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            request.settimeout(1)
            while self.tls and request.recv(65536):
                pass
        super().shutdown_request(request)


@contextmanager
def serving(script, tls=None):
    """`script(request)` writes each answer. It may wait for `request.server.done`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.script, server.tls, server.seen = script, tls, []
        server.asked, server.done = threading.Event(), threading.Event()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.done.set()
            server.shutdown()

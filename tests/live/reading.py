"""What the tests of the live reader share."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.sources.puppetdb.connection.servers import HEAD


class Proxy:
    """Passes queries on to a lab, and records them.

    `before(query)` runs first, and `change(query, body)` gives the answer. With `remember`, the lab
    is asked each distinct query only once.
    """

    def __init__(self, lab, remember):
        self.queries, self.most_at_once = [], 0
        self.before, self.change = lambda query: None, lambda query, body: body
        self._lab, self._answers, self._remember = lab, {}, remember
        self._open, self._lock = 0, threading.Lock()

    def answer(self, request):
        query = json.loads(request.body)["query"]
        with self._lock:
            self.queries.append(query)
            self._open += 1
            self.most_at_once = max(self.most_at_once, self._open)
        try:
            self.before(query)
            if not (self._remember and query in self._answers):
                with requests.Session() as session:
                    session.trust_env = False
                    url = f"{self._lab.url}/pdb/query/v4"
                    self._answers[query] = session.post(
                        url, json={"query": query}, timeout=60
                    ).content
            body = self.change(query, self._answers[query])
        finally:
            # Before the answer is sent, since the client may then ask again at once.
            with self._lock:
                self._open -= 1
        request.wfile.write(HEAD + body)


@contextmanager
def proxied(lab, remember=False):
    proxy = Proxy(lab, remember)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"]))
            # The client hangs up on its other request once one has failed.
            with suppress(OSError):
                proxy.answer(self)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy.source = "--urls", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()

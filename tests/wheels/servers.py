"""Real servers on loopback."""

import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        route = self.server.routes.get(unquote(self.path.partition("?")[0]))
        with suppress(OSError):
            route(self) if callable(route) else self.reply(route or b"", 200 if route else 404)

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.path, dict(self.headers)))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            ends = {self.connection: far, far: self.connection}
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[source].sendall(data)

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(authority=None):
    """`routes` maps a path to its bytes, or to a function of the handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.routes, server.seen, server.closing = {}, [], threading.Event()
        server.url = f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]

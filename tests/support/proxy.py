"""An HTTP proxy on loopback that passes nothing on, and keeps what it was asked for."""

import socketserver
import threading
from contextlib import contextmanager


@contextmanager
def recording_proxy():
    """Yields the variables that point programs at it, and its list of request lines."""
    asked = []

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}, asked
        finally:
            server.shutdown()

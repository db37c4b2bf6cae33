"""A reverse proxy that ends TLS and serves the dashboard under a path, as nginx would."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def tls_proxy(site, prefix, folder):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                strays.append(self.path)
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = site.request(self.command, self.path.removeprefix(prefix), self.headers.items(), body or None)
            self.send_response_only(reply.status)
            for name, value in reply.headers.items():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.body)

        def do_POST(self):
            self.do_GET()

    class Server(ThreadingHTTPServer):
        def handle_error(self, *_):
            """The browser hangs up on the news that it waits for, whenever it goes to another page."""

    strays, key = [], folder / "proxy.pem"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    key.write_bytes(subprocess.run([*make, "-keyout", "-"], check=True, capture_output=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}{prefix}/"
        finally:
            server.shutdown()
    assert not strays

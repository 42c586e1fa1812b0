"""An HTTP proxy in front of the S3 server, which a test can make fail."""

import http.client
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from harness import TIMEOUT_SECONDS

STALL, REFUSE, DROP, LOSE_RESPONSE = "stall", "refuse", "drop", "lose the response"
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Gateway:
    """`fault` says what happens to each request, and is None while all is well.

    A stalled request is carried out once the gateway is mended, even if its sender has gone.
    """

    def __init__(self, target):
        self.target, self.fault, self.mended = target, None, Event()
        # The method and the path of each request, and of those that met a fault.
        self.requests, self.failed = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.gateway = self
        self._server.socket.listen(128)
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mend()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, fault, only=lambda method, path: True):
        self.mended.clear()
        self.fault = lambda method, path: only(method, path) and fault

    def mend(self):
        self.fault = None
        self.mended.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError, http.client.HTTPException):
            super().handle()

    def relay(self):
        gateway, request = self.server.gateway, (self.command, self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        gateway.requests.append(request)
        fault = (choose := gateway.fault) and choose(*request)
        if fault:
            gateway.failed.append(request)
        if fault == STALL:
            gateway.mended.wait()
        if fault == REFUSE:
            self.respond(503, [], SLOW_DOWN)
        elif fault == DROP:
            self.close_connection = True
        else:
            with closing(http.client.HTTPConnection(gateway.target, timeout=TIMEOUT_SECONDS)) as server:
                server.request(*request, body, dict(self.headers))
                response = server.getresponse()
                answer = response.status, response.getheaders(), response.read()
            if fault == LOSE_RESPONSE:
                self.close_connection = True
            else:
                self.respond(*answer)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def respond(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in {"content-length", "transfer-encoding"}:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

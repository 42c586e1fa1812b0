"""A client of the JSON listener."""

import json
import re
import socket

from harness import TIMEOUT_SECONDS, fresh_name


class JsonClient:
    def __init__(self, broker, tls=None):
        port = int(re.search(r"JSON lines on \S+:(\d+)", broker.log)[1])
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.lines = self.socket.makefile("rb")

    def close(self):
        self.lines.close()
        self.socket.close()

    def send(self, op, **fields):
        self.socket.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")

    def receive(self):
        return json.loads(self.lines.readline())

    def say(self, line):
        self.socket.sendall(line + b"\n")
        return self.receive()

    def call(self, op, **fields):
        self.send(op, **fields)
        return self.receive()

    def ok(self, op, **fields):
        response = self.call(op, **fields)
        assert (response.pop("id"), response.pop("ok")) == (None, True), response
        return response

    def topic(self, **fields):
        name = fresh_name()
        self.ok("create_topic", topic=name, **fields)
        return name

    def responses_to_all(self, data):
        self.socket.sendall(data)
        self.socket.shutdown(socket.SHUT_WR)
        return [json.loads(line) for line in self.lines]

"""A TCP proxy that delays all bytes, as distance would, without limiting their rate."""

import socket
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def _in_background(work, *arguments):
    Thread(target=work, args=arguments, daemon=True).start()


class DelayingProxy:
    """Each of its connections lasts until either end closes."""

    def __init__(self, target, one_way_s):
        host, port = target.rsplit(":", 1)
        self._target, self._one_way_s = (host, int(port)), one_way_s
        self._listener = socket.create_server((host, 0))
        self.address = f"{host}:{self._listener.getsockname()[1]}"

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *_):
        # Closing alone would not wake the thread that accepts.
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            back = Thread(target=self._carry, args=(server, client), daemon=True)
            back.start()
            self._carry(client, server)
            back.join()

    def _carry(self, source, sink):
        def receive():
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    on_the_way.put((time.monotonic() + self._one_way_s, data))
            on_the_way.put(None)

        on_the_way = SimpleQueue()
        _in_background(receive)
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

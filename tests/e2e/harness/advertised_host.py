"""Prints the host that a broker listening on a wildcard advertises. Arguments: BINARY DIRECTORY WILDCARD.

Run it in a new network namespace, where a wildcard reaches nothing but loopback.
"""

import fcntl
import socket
import struct
import sys
from pathlib import Path

from harness.broker import Broker

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with Broker(sys.argv[1], Path(sys.argv[2])) as broker:
        broker.host = sys.argv[3]
        (node,) = broker.start().client().call("Metadata").brokers
        assert node.port == broker.port
    print(node.host)

"""A network namespace for each node, on a bridge. All of it lies inside a namespace of the test's own."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from harness.host import need_permitted

INSIDE = "E2E_OWN_NETWORK"
PROBE = "ip link add hub type bridge && ip link add one type veth peer name two && unshare -n true"
CLIENTS_HOST = "192.0.2.254"
NOBODY = "02:00:00:00:00:ff"


def rerun_in_own_network(request, binary, directory, options=()):
    """Runs the calling test again in a new network namespace, with `options`. False if this is that run."""
    if INSIDE in os.environ:
        return False
    need_permitted("unshare", "-rn", "sh", "-c", PROBE)
    test = f"{request.path}::{request.node.name}"
    command = [
        sys.executable,
        "-m",
        "pytest",
        test,
        f"--binary={binary}",
        f"--basetemp={directory / 'inside'}",
    ]
    if backend := request.config.getoption("--io-backend"):
        command.append(f"--io-backend={backend}")
    status = subprocess.run(["unshare", "-rn", *command, *options], env=os.environ | {INSIDE: "1"}).returncode
    assert status == 0
    return True


def ip(words, wrapper=()):
    subprocess.run([*wrapper, "ip", *words.split()], check=True)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        assert INSIDE in os.environ, "the host's own network must stay as it is"
        for words in ["link set lo up", "link add hub up type bridge"]:
            ip(words)
        ip(f"address add {CLIENTS_HOST}/24 dev hub")

    def place(self, node_id):
        """Creates a network namespace for a node, and returns the options that start the node in it."""
        # The holder ends when its input does.
        command = ["unshare", "-n", "sh", "-c", "echo made && read -r _"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"made\n"
        host, wrapper = f"192.0.2.{node_id}", ["nsenter", "--target", str(holder.pid), "--net"]
        ip(f"link add port{node_id} up master hub type veth peer name eth0 netns {holder.pid}")
        for words in ["link set lo up", "link set eth0 up", f"address add {host}/24 dev eth0"]:
            ip(words, wrapper)
        return {"host": host, "wrapper": wrapper}

    @contextmanager
    def cutting(self, node, others):
        """Silently drops packets between `node` and `others`. Clients still reach all of them."""
        self._both_ways(node, others, f"neighbour replace {{}} lladdr {NOBODY} dev eth0")
        try:
            yield
        finally:
            self._both_ways(node, others, "neighbour delete {} dev eth0")

    @staticmethod
    def _both_ways(node, others, words):
        for other in others:
            ip(words.format(other.host), node.wrapper)
            ip(words.format(node.host), other.wrapper)

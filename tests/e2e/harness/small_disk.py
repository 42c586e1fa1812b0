"""A small tmpfs in a private mount namespace, which outlives the brokers that use it."""

import errno
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness.host import lacks

HOLD = 'mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && read -r _'


class SmallDisk:
    namespaces = ("--user", "--mount", "--preserve-credentials")

    def __init__(self, holder, mount_point):
        # For `Broker.wrapper`.
        self.wrapper = ["nsenter", "--target", holder.pid, *self.namespaces]
        # The mount as seen from outside its namespace.
        self.path = Path(f"/proc/{holder.pid}/root") / mount_point.relative_to("/")
        self._ballast = self.path / "ballast"

    def fill(self):
        """Uses up all free space, as another program might."""
        with self._ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free_space(self):
        self._ballast.unlink()


@contextmanager
def small_disk(mount_point, size_bytes):
    command = ["unshare", "-rm", "sh", "-c", HOLD, mount_point, str(size_bytes)]
    # The holder ends when its input does.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"mounted\n":
            lacks("a host that permits a tmpfs under `unshare -rm`")
        yield SmallDisk(holder, mount_point)

"""A small file system on a loop device, in a private mount namespace. Unlike a tmpfs, it can hang."""

import os
import subprocess
from contextlib import contextmanager

from harness.host import lacks, need_permitted, need_root
from harness.small_disk import SmallDisk

EXT4 = ("mkfs.ext4", "-q", "-b", 4096, "-m", 0)
# Nothing can kill a process that waits for a frozen file system, so the thaw must not depend on the test.
# The holder alone freezes, and it thaws and unmounts when its input ends, however the test has ended.
HOLD = """
trap '' HUP INT TERM PIPE
device=$(losetup --find --show --sector-size "$2" "$1") || exit
mount "$device" "$0"
is_mounted=$?
losetup --detach "$device"
[ $is_mounted = 0 ] || exit
echo mounted
while read -r option; do fsfreeze "$option" "$0"; echo $?; done
fsfreeze --unfreeze "$0" 2>/dev/null
umount --lazy "$0"
"""


class LoopDisk(SmallDisk):
    namespaces = ("--mount",)

    def __init__(self, holder, mount_point):
        super().__init__(holder, mount_point)
        self._holder, self.mount_point = holder, mount_point

    def _fsfreeze(self, option):
        self._holder.stdin.write(option + b"\n")
        assert self._holder.stdout.readline() == b"0\n"

    @contextmanager
    def hung(self):
        """Blocks every write to the file system for the duration of the `with` body."""
        self._fsfreeze(b"--freeze")
        try:
            yield
        finally:
            self._fsfreeze(b"--unfreeze")

    @contextmanager
    def full(self):
        # ext4 gives back some of what it had set aside once the ballast is written out.
        for _ in range(3):
            self.fill()
            with self._ballast.open("rb") as file:
                os.fsync(file)
        self.fill()
        try:
            yield
        finally:
            self.free_space()


@contextmanager
def loop_disk(mount_point, size_bytes, mkfs=EXT4, sector_bytes=512):
    need_root()
    image = mount_point.with_suffix(".image")
    mount_point.mkdir()
    with image.open("wb") as file:
        file.truncate(size_bytes)
    need_permitted(*mkfs, image)
    command = ["unshare", "--mount", "sh", "-c", HOLD, mount_point, image, str(sector_bytes)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    # In a session of its own, so that a signal to the test's process group spares it.
    with subprocess.Popen(command, start_new_session=True, **pipes) as holder:
        is_mounted = holder.stdout.readline() == b"mounted\n"
        image.unlink()
        if not is_mounted:
            lacks("a host that permits a loop mount under `unshare --mount`")
        yield LoopDisk(holder, mount_point)

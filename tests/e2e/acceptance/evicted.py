"""Keeps the segments that nodes evict, so that the replicas can still be compared in full at the end."""

import os
from contextlib import suppress
from itertools import count

from harness.records import batches, intact_prefix

from .worker import TICK_S, Worker


def _folder(node, place):
    return node.directory / "evicted" / node.partition_dir(*place).name


def evicted_batches(node, place):
    files = _folder(node, place).glob("*")
    return [each for file in files for each in batches(file.read_bytes())]


class SegmentKeeper(Worker):
    """Holds each segment open, and copies it once it has left the front of its log.

    That is so if a later segment is still there. A truncation removes segments from the back, and a log that
    is discarded loses all of them. Those segments may have uncommitted records, and are not kept.
    """

    def __init__(self, board, nodes, places):
        super().__init__(board, "segment-keeper")
        # For each replica, its open segments by base offset and inode.
        self.held = {(node, place): {} for node in nodes for place in places}
        # Those of them that the last complete look found.
        self.found = {replica: set() for replica in self.held}
        self.numbers = count()

    def work(self):
        try:
            while not self.stopping.wait(2 * TICK_S):
                self._look()
            self._look()
        finally:
            for files in self.held.values():
                for file in files.values():
                    file.close()

    def _look(self):
        for (node, place), held in self.held.items():
            # If a segment goes meanwhile, the next look sorts it out.
            with suppress(FileNotFoundError):
                found = {self._hold(path, held) for path in node.segments(*place)}
                first_that_stayed = min(self.found[node, place] & found, default=None)
                self.found[node, place] = found
                for key in held.keys() - found:
                    with held.pop(key) as file:
                        if first_that_stayed and key < first_that_stayed:
                            self._keep(file, _folder(node, place))

    @staticmethod
    def _hold(path, held):
        file = path.open("rb")
        key = int(path.stem), os.fstat(file.fileno()).st_ino
        if held.setdefault(key, file) is not file:
            file.close()
        return key

    def _keep(self, file, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / str(next(self.numbers))).write_bytes(intact_prefix(file.read()))

"""Samples each node's resident memory and open files, and judges whether they stay flat."""

import os
from contextlib import suppress
from pathlib import Path
from statistics import median

from .worker import Worker

PERIODS = 6
# How far the median of the last period may lie above that of the second. The first is for warming up.
ALLOWED_GROWTH = {"resident_mib": 0.10, "open_files": 0.10}


class Sampler(Worker):
    def __init__(self, board, nodes):
        super().__init__(board, "sampler")
        self.nodes = nodes

    def work(self):
        while not self.stopping.wait(1):
            for node in self.nodes:
                if process := node.process:
                    # It may be ending just now.
                    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                        self._sample(node.id, Path(f"/proc/{process.pid}"))

    def _sample(self, node_id, directory):
        resident_bytes = int((directory / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        open_files = len(os.listdir(directory / "fd"))
        if resident_bytes:
            self.history.add(
                "sample", node=node_id, resident_mib=resident_bytes / 2**20, open_files=open_files
            )


def _by_period(samples, node, measure):
    start, length = samples[0]["at"], (samples[-1]["at"] - samples[0]["at"]) / PERIODS
    periods = [[] for _ in range(PERIODS)]
    for sample in samples:
        if sample["node"] == node:
            periods[min(int((sample["at"] - start) / length), PERIODS - 1)].append(sample[measure])
    return periods


def table(samples, survivor):
    lines = [f"median (greatest) in each of {PERIODS} equal periods; node {survivor} was never restarted"]
    for measure, digits in [("resident_mib", 1), ("open_files", 0)]:
        for node in sorted({sample["node"] for sample in samples}):
            periods = _by_period(samples, node, measure)
            cells = [
                f"{median(each):.{digits}f} ({max(each):.{digits}f})" if each else "-" for each in periods
            ]
            lines.append(f"{measure:<13} node {node} " + "".join(f"{cell:>15}" for cell in cells))
    return "\n".join(lines)


def growth(samples, node):
    """What has grown by more than is allowed."""
    grown = []
    for measure, share in ALLOWED_GROWTH.items():
        _, early, *_, late = map(median, _by_period(samples, node, measure))
        if late > early * (1 + share):
            grown.append(f"{measure} of node {node} grew from {early:.1f} to {late:.1f}")
    return grown

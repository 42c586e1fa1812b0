"""The faults, and their seeded order."""

import random
from contextlib import contextmanager
from typing import NamedTuple

NODES = (1, 2, 3)
SHARD_COUNTS = (1, 2, 3)
KILL, KILL_TWO, RESTART, PAUSE, CUT = KINDS = ("kill", "kill two", "restart", "pause", "cut off")


class Fault(NamedTuple):
    kind: str
    # Empty for whichever node is the controller at the time.
    victims: tuple
    # The counts with which the victims start again.
    shards: tuple = ()

    def __str__(self):
        whom = " and ".join(f"node {victim}" for victim in self.victims) or "the controller"
        then = f", back with {' and '.join(map(str, self.shards))} shard(s)" if self.shards else ""
        return f"{self.kind}: {whom}{then}"


class Plan:
    """The order of the faults.

    One node is paused and partitioned but never restarted, so that a leak in it has the whole run to show.
    """

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.survivor = self._random.choice(NODES)
        self.shards = {
            node: 2 if node == self.survivor else self._random.choice(SHARD_COUNTS) for node in NODES
        }

    def next_round(self):
        """Returns a round of faults, with each kind once."""
        mortals = tuple(node for node in NODES if node != self.survivor)
        at_controller, faults = self._random.choice([PAUSE, CUT]), []
        for kind in self._random.sample(KINDS, len(KINDS)):
            if kind in (PAUSE, CUT):
                faults.append(Fault(kind, () if kind == at_controller else (self._random.choice(NODES),)))
            else:
                victims = mortals if kind == KILL_TWO else (self._random.choice(mortals),)
                faults.append(Fault(kind, victims, tuple(map(self.other_shards, victims))))
        return faults

    def other_shards(self, node):
        self.shards[node] = self._random.choice([each for each in SHARD_COUNTS if each != self.shards[node]])
        return self.shards[node]


@contextmanager
def inflicted(fault, nodes, stage, network):
    if fault.kind == PAUSE:
        with stage.pausing(*nodes):
            yield
    elif fault.kind == CUT:
        with network.cutting(*nodes, stage.others(*nodes)):
            yield
    else:
        for node, shards in zip(nodes, fault.shards, strict=True):
            node.stop() if fault.kind == RESTART else node.kill()
            node.shards = shards
        yield
        # After a kill, the latest records are only in the write-ahead log.
        stage.verify(*nodes, were_killed=fault.kind != RESTART)
        stage.start(*nodes)

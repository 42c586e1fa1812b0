"""The run itself, from the first write to the last look at the files. The checker judges it."""

import re
import time
from contextlib import contextmanager

from harness import fresh_name

from . import topics
from .faults import CUT, KILL, KILL_TWO, inflicted
from .members import Biller, Copier
from .readers import Auditor, Reader
from .replicas import read_files
from .resources import Sampler
from .short_lived import SHORT_LIVED
from .topics import BILLING, CLICKS, COPYING, ORDERS, PARTITIONS, PLACES, PROFILES, WRITTEN, rack_of
from .version_2 import Version2Writer
from .worker import Board
from .writers import HOT_KEYS, IdempotentWriter, KeyWriter, TransactionalWriter

GROUP_PARTITIONS = [(group, partition) for group in (BILLING, COPYING) for partition in PARTITIONS]
COMPACTED = re.compile(rf"compacted \S*{PROFILES}-\d+ up to offset (\d+)")


class Run:
    def __init__(self, stage, network, history, plan, seed, say, has_kafka_4=True):
        """Without `has_kafka_4`, the clients keep to what the first release serves."""
        self.stage, self.network, self.history, self.plan, self.say = stage, network, history, plan, say
        self.board = board = Board(history, stage.client_settings, seed)
        self.idempotent = [IdempotentWriter(board, f"writer-{codec}", codec) for codec in ("none", "lz4")]
        self.transactional = TransactionalWriter(board, "transactor")
        self.short_lived = [kind(board, name) for name, kind in SHORT_LIVED.items()]
        self.version_2 = [Version2Writer(board, "transactor-v2", stage)] if has_kafka_4 else []
        self.writers = [*self.idempotent, self.transactional, *self.version_2, *self.short_lived]
        self.members = [
            kind(
                board,
                f"{kind.__name__.lower()}-{role}",
                role == "visiting",
                has_consumer_protocol=has_kafka_4,
            )
            for kind in (Biller, Copier)
            for role in ("staying", "visiting")
        ]
        self.reader, self.sampler = (
            Reader(board, "live-reader", rack_of(plan.survivor) if has_kafka_4 else ""),
            Sampler(board, stage.running()),
        )

    def perform(self, seconds):
        """Injects whole rounds of faults until `seconds` have passed, and at least one round."""
        with self.under_load():
            deadline = time.monotonic() + seconds
            self._suffer_round()
            while time.monotonic() < deadline:
                self._suffer_round()

    @contextmanager
    def under_load(self):
        """Runs the clients.

        The `with` body starts once records flow. On exit, stops the clients and the nodes, and completes the
        history.
        """
        topics.declare(self.history, self.stage.tombstone_s)
        with self._running(*self.writers, *self.members, self.reader, self.sampler):
            self.await_progress()
            yield
            self._await_rarer_work()
            self._close_clients()
        self._reopen()
        ends = self._read_afresh()
        self.stage.stop_and_verify()
        for node in self.stage.nodes.values():
            read_files(self.history, node, ends)

    @contextmanager
    def _running(self, *workers):
        for worker in workers:
            worker.start()
        try:
            yield
        finally:
            for worker in workers:
                worker.stopping.set()

    def await_progress(self):
        """Waits until newly sent records have passed through every partition and every kind of client."""
        kinds = [(writer.name, *place) for writer in self.idempotent for place in WRITTEN]
        kinds += [(self.reader.name, *place) for place in PLACES]
        kinds += [(writer.name, "life") for writer in self.short_lived]
        kinds += [(writer.name, "commit") for writer in (self.transactional, *self.version_2)]
        self.board.await_work([*kinds, *GROUP_PARTITIONS], time.time())

    def _suffer_round(self):
        faults = self.plan.next_round()
        self.say("; ".join(map(str, faults)))
        for fault in faults:
            doomed = self._write_key(fresh_name().encode(), b"value") if fault.kind == KILL else None
            controller = self.stage.controller()
            nodes = [self.stage[victim] for victim in fault.victims] or [controller]
            ids = [node.id for node in nodes]
            self.history.add("fault", fault=fault.kind, nodes=ids, hits_controller=controller in nodes)
            with inflicted(fault, nodes, self.stage, self.network):
                if fault.kind == CUT:
                    self.stage.await_leaders_other_than(*nodes)
                    self.stage.check_deposed(*nodes)
                elif fault.kind == KILL:
                    self._outlast_tombstone(doomed)
                # One node alone can do nothing.
                if fault.kind != KILL_TWO:
                    self.await_progress()
            self.history.add("healed")
            self.await_progress()
            self.stage.await_whole()

    def _write_key(self, key, value):
        writer = KeyWriter(self.board, key, value)
        writer.start()
        self.board.finish(writer)
        return key

    def _outlast_tombstone(self, key):
        """Deletes a key while a node is down, and waits for the tombstone to expire.

        That node still has the key's value, and will never be sent the tombstone.
        """
        self.board.wait(lambda: not self.stage.stores_key(key) and "a value to reach its segment")
        self._write_key(key, None)
        self.board.wait(lambda: self.stage.stores_key(key) and "a tombstone to expire")

    def _await_rarer_work(self):
        kinds = [(self.transactional.name, "abort"), (self.transactional.name, "fence"), (COPYING, "abort")]
        kinds += [(writer.name, "abort") for writer in self.version_2]
        kinds += [(self.reader.name, "follower")] if self.reader.rack else []
        self.board.await_work(kinds + [(each.name, "left") for each in self.members if each.is_visitor], 0)

        def uncleaned():
            passes = COMPACTED.findall(self.stage[self.plan.survivor].log)
            # So many records must have keys in common.
            if not any(int(offset) > 5 * HOT_KEYS for offset in passes):
                return "compaction"
            return not all(self.stage.start_offset(CLICKS, at) for at in PARTITIONS) and "retention"

        self.board.wait(uncleaned)

    def _close_clients(self):
        # The youngest records are to be there after the restart, however long that takes.
        self.stage.stop_retention()
        self.history.add("frozen")
        self.board.finish(self.sampler, *self.writers)

        def behind():
            goals = {(group, at): self.reader.positions[ORDERS, at] for group, at in GROUP_PARTITIONS}
            return [each for each, goal in goals.items() if self.board.committed[each] < goal]

        self.reader.await_ends(self.stage.stable_ends(ORDERS))
        self.board.wait(behind)
        self.board.finish(*self.members)
        self.reader.finish_at(self.stage.stable_ends(*topics.CONFIGS))

    def _reopen(self):
        self.stage.stop_and_verify()
        for node in self.stage.nodes.values():
            node.shards = self.plan.other_shards(node.id)
        self.stage.start(*self.stage.nodes.values())
        self.history.add("reopened")
        self.stage.await_whole()
        self.stage.check_access()

    def _read_afresh(self):
        """Returns the partitions' ends."""
        reader = Reader(self.board, "fresh-reader")
        auditors = [Auditor(self.board, group) for group in (BILLING, COPYING)]
        with self._running(reader, *auditors):
            ends = self.stage.stable_ends(*topics.CONFIGS)
            reader.finish_at(ends)
            self.board.finish(*auditors)
        return ends

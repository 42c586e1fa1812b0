"""The run itself, from the first write to the last look at the files. The checker judges it."""

import re
import time
from contextlib import contextmanager

from harness import fresh_name

from . import topics
from .backups import back_up, read_restored
from .evicted import SegmentKeeper
from .faults import CUT, KILL, KILL_TWO, inflicted
from .jobs import ACCEPT, REJECT, RELEASE
from .members import Biller, Copier
from .queue_clients import JobWorker, JobWriter, VanishingWorker
from .readers import Auditor, Reader
from .replicas import read_files
from .resources import Sampler
from .short_lived import SHORT_LIVED
from .topics import (
    BILLING,
    CLICKS,
    COPYING,
    EVICTED,
    FAILED_JOBS,
    JOBS,
    MAILERS,
    ORDERS,
    PARTITIONS,
    PROFILES,
    WRITTEN,
    places_of,
    rack_of,
)
from .version_2 import Version2Writer
from .worker import Board
from .writers import HOT_KEYS, IdempotentWriter, KeyWriter, TransactionalWriter

GROUP_PARTITIONS = [(group, partition) for group in (BILLING, COPYING) for partition in PARTITIONS]
COMPACTED = re.compile(rf"compacted \S*{PROFILES}-\d+ up to offset (\d+)")


class Run:
    def __init__(self, stage, network, history, plan, seed, say):
        has_all_features = stage.has_all_features
        self.stage, self.network, self.history, self.plan, self.say = stage, network, history, plan, say
        self.board = board = Board(history, stage.client_settings, seed)
        self.idempotent = [IdempotentWriter(board, f"writer-{codec}", codec) for codec in ("none", "lz4")]
        self.transactional = TransactionalWriter(board, "transactor")
        self.short_lived = [kind(board, name) for name, kind in SHORT_LIVED.items()]
        self.version_2 = [Version2Writer(board, "transactor-v2", stage)] if has_all_features else []
        self.writers = [*self.idempotent, self.transactional, *self.version_2, *self.short_lived]
        self.job_workers, self.vanishing, self.keepers, self.backups = [], [], [], []
        # Where the disk is short of space, any topic but a compacted one may be evicted.
        self.evictable = [place for place in stage.places if place[0] != PROFILES] if stage.bucket else []
        if has_all_features:
            self.writers.append(JobWriter(board, "job-writer"))
            self.job_workers = [JobWorker(board, "worker"), JobWorker(board, "stalling-worker", stalls=True)]
            self.vanishing = [VanishingWorker(board, "vanishing-worker")]
            self.keepers = [SegmentKeeper(board, stage.running(), self.evictable)]
        self.members = [
            kind(
                board,
                f"{kind.__name__.lower()}-{role}",
                role == "visiting",
                has_consumer_protocol=has_all_features,
            )
            for kind in (Biller, Copier)
            for role in ("staying", "visiting")
        ]
        self.reader, self.sampler = (
            Reader(board, "live-reader", stage.places, rack_of(plan.survivor) if has_all_features else ""),
            Sampler(board, stage.running()),
        )

    def perform(self, seconds):
        """Injects whole rounds of faults until `seconds` have passed, and at least one round."""
        with self.under_load():
            deadline = time.monotonic() + seconds
            self._suffer_round()
            while time.monotonic() < deadline:
                # Faults may hold restore points up, but not for good.
                self.stage.operate("backup")
                self._suffer_round()

    @contextmanager
    def under_load(self):
        """Runs the clients.

        The `with` body starts once records flow. On exit, stops the clients and the nodes, and completes the
        history.
        """
        stage, consumers = self.stage, [*self.members, *self.job_workers, *self.vanishing, self.reader]
        topics.declare(self.history, stage.configs, stage.tombstone_s)
        with self._running(*self.keepers):
            with self._running(*self.writers, *consumers, self.sampler):
                self.await_progress()
                yield
                self._await_rarer_work()
                self._close_clients()
            self._reopen()
            ends = self._read_afresh()
            served = {place: stage.save_log(place, ends[place]) for place in self.evictable}
            if stage.bucket:
                self.backups.append(back_up(stage, "at-rest"))
            stage.stop_and_verify()
            self.board.finish(*self.keepers)
        read_files(self.history, stage.nodes.values(), ends, served)
        for backup in self.backups:
            read_restored(stage, self.board, backup)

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
        kinds += [(self.reader.name, *place) for place in self.stage.places if place[0] != FAILED_JOBS]
        kinds += [(worker.name, "job") for worker in self.job_workers]
        kinds += [(MAILERS, at) for at in PARTITIONS if self.job_workers]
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
        if self.job_workers:
            kinds += [(MAILERS, each) for each in (ACCEPT, RELEASE, REJECT, "abandon")]
        self.board.await_work(kinds + [(each.name, "left") for each in self.members if each.is_visitor], 0)

        def uncleaned():
            passes = COMPACTED.findall(self.stage[self.plan.survivor].log)
            # So many records must have keys in common.
            if not any(int(offset) > 5 * HOT_KEYS for offset in passes):
                return "compaction"
            if self.stage.bucket and not all(map(self.stage.first_on_disk, places_of([ORDERS, JOBS]))):
                return "eviction"
            return not all(self.stage.start_offset(CLICKS, at) for at in PARTITIONS) and "retention"

        self.board.wait(uncleaned)

    def _close_clients(self):
        # The youngest records are to be there after the restart, however long that takes.
        self.stage.stop_retention()
        self.history.add("frozen")
        if self.stage.bucket:
            self.backups.append(back_up(self.stage, "under-load", copy=True))
        self.board.finish(self.sampler, *self.writers, *self.vanishing)

        def behind():
            goals = {(group, at): self.reader.positions[ORDERS, at] for group, at in GROUP_PARTITIONS}
            return [each for each, goal in goals.items() if self.board.committed[each] < goal]

        self.reader.await_ends(self.stage.stable_ends(ORDERS))
        self.board.wait(behind)
        self._await_finished_jobs()
        self.board.finish(*self.members, *self.job_workers)
        self.reader.finish_at(self.stage.stable_ends(*self.stage.configs))

    def _await_finished_jobs(self):
        if self.job_workers:
            ends = self.stage.stable_ends(JOBS)
            self.board.wait(lambda: self.stage.unfinished_jobs(ends))

    def _reopen(self):
        self.stage.stop_and_verify()
        for node in self.stage.nodes.values():
            node.shards = self.plan.other_shards(node.id)
        self.stage.start(*self.stage.nodes.values())
        self.history.add("reopened")
        self.stage.await_whole()
        self.stage.check_access()
        # No worker runs now, so this ends only if the group's state has survived.
        self._await_finished_jobs()

    def _read_afresh(self):
        """Returns the partitions' ends."""
        for topic, partition in places_of(EVICTED) if self.stage.bucket else []:
            first = self.stage.first_on_disk((topic, partition))
            self.history.add("on_disk", topic=topic, partition=partition, offset=first)
        reader = Reader(self.board, "fresh-reader", self.stage.places)
        auditors = [Auditor(self.board, group) for group in (BILLING, COPYING)]
        with self._running(reader, *auditors):
            ends = self.stage.stable_ends(*self.stage.configs)
            reader.finish_at(ends)
            self.board.finish(*auditors)
        return ends

"""The job queue's producer and workers. A job's value begins with what the workers do with it."""

import json
import subprocess
import sys
import time
from collections import Counter
from itertools import count

from confluent_kafka import AcknowledgeType, KafkaError, KafkaException, Producer, ShareConsumer

from harness import now_ms
from harness.paths import E2E

from .jobs import ACCEPT, REJECT, RELEASE
from .readers import delivery_of, id_of, sent_at
from .topics import JOBS, LOCK_S, MAILERS, PARTITIONS
from .worker import TICK_S, TIMEOUT_S, Worker
from .writers import PRODUCING, Pen

# The outcomes of a job's deliveries. The last one repeats.
SCRIPTS = {b"plain": [ACCEPT], b"flaky": [RELEASE, ACCEPT], b"garbled": [REJECT], b"hopeless": [RELEASE]}
SCRIPT_WEIGHTS = [80, 10, 6, 4]
SCHEDULED_SHARE = 0.2
# The longest is past the local retention, so a job may fall due when its neighbours have left the disks.
DELAYS_MS = (300, 4000)
TYPES = {ACCEPT: AcknowledgeType.ACCEPT, RELEASE: AcknowledgeType.RELEASE, REJECT: AcknowledgeType.REJECT}
# The client fetches from one node at a time, so an idle node's wait delays the jobs of all others.
WORKING = {"group.id": MAILERS, "share.acknowledgement.mode": "explicit", "fetch.wait.max.ms": 100}
STALL_EVERY_S = 20
# For each partition. Workers that are short of CPU would never catch up with a longer queue.
MAX_BACKLOG = 16


class JobWriter(Worker):
    def work(self):
        producer, pen = Producer(self.settings(PRODUCING | {"message.timeout.ms": 0})), Pen(self)
        sent = Counter()
        while not self.stopping.wait(TICK_S):
            producer.poll(0)
            for at in PARTITIONS:
                if sent[at] - self.board.reached_jobs.get(at, 0) < MAX_BACKLOG:
                    for _ in range(self.random.randint(1, 2)):
                        self._write(producer, pen, (JOBS, at))
                        sent[at] += 1
        assert producer.flush(TIMEOUT_S) == 0, f"{self.name} has records that were never answered"

    def _write(self, producer, pen, place):
        (script,) = self.random.choices(list(SCRIPTS), SCRIPT_WEIGHTS)
        is_scheduled = self.random.random() < SCHEDULED_SHARE
        due_ms = now_ms() + self.random.randint(*DELAYS_MS) if is_scheduled else None
        pen.send(producer, place, None, script + b" " + self.random.randbytes(50), None, due_ms=due_ms)


class JobWorker(Worker):
    """Stays in the group. If it `stalls`, it sometimes holds its jobs until their locks have timed out."""

    def __init__(self, board, name, stalls=False):
        super().__init__(board, name)
        self.stalls, self.numbers = stalls, count()

    def work(self):
        stall_at = time.monotonic()
        with ShareConsumer(self.settings(WORKING)) as consumer:
            consumer.subscribe([JOBS])
            while not self.stopping.is_set():
                if not (jobs := self._poll(consumer)):
                    continue
                if self.stalls and time.monotonic() > stall_at:
                    self.stopping.wait(LOCK_S + 2 * TICK_S)
                    stall_at = time.monotonic() + STALL_EVERY_S
                self._settle(consumer, jobs)

    def _poll(self, consumer):
        polled_at, jobs = time.time(), []
        try:
            messages = consumer.poll(TICK_S)
        except KafkaException as failure:
            self.notice(failure.args[0])
            return []
        for message in messages:
            if message.error():
                self.fail(message.error())
            else:
                self.history.add("deliver", client=self.name, **delivery_of(message, polled_at))
                jobs.append(message)
                reached, at = self.board.reached_jobs, message.partition()
                reached[at] = max(message.offset(), reached.get(at, 0))
        return jobs

    def _settle(self, consumer, jobs):
        asked = []
        for job in jobs:
            script = SCRIPTS[job.value().split(b" ")[0]]
            outcome = script[min(job.delivery_count(), len(script)) - 1]
            request = f"{self.name}#{next(self.numbers)}"
            self.history.add(
                "settle", request=request, id=id_of(job), count=job.delivery_count(), outcome=outcome
            )
            consumer.acknowledge(job, TYPES[outcome])
            asked.append((request, job, outcome))
        errors = {place.partition: error for place, error in consumer.commit_sync(TIMEOUT_S).items()}
        for error in filter(None, errors.values()):
            self.notice(error.args[0])
        for request, job, outcome in asked:
            if (error := errors[job.partition()]) is None:
                self.history.add("settled", request=request, confirmed=True)
                self._note_progress(job, outcome)
            # After any other error, it may have been stored.
            elif error.args[0].code() == KafkaError.INVALID_RECORD_STATE:
                self.history.add("settled", request=request, confirmed=False)

    def _note_progress(self, job, outcome):
        kinds = [(self.name, "job"), (MAILERS, job.partition()), (MAILERS, outcome)]
        for kind in kinds:
            self.board.done[kind] = max(sent_at(job), self.board.done.get(kind, 0))


class VanishingWorker(Worker):
    """Runs one process after another. Each takes jobs, and dies without a word to the brokers."""

    def work(self):
        settings = {key: value for key, value in self.settings(WORKING).items() if key != "error_cb"}
        command = [sys.executable, "-m", "acceptance.vanishing"]
        while not self.stopping.wait(self.random.uniform(2, 6)):
            done = subprocess.run(
                command,
                input=json.dumps(settings),
                cwd=E2E,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_S,
            )
            assert done.returncode == 0, done.stderr
            for delivery in json.loads(done.stdout):
                self.history.add("deliver", client=self.name, **delivery)
                self.history.add("abandon", id=delivery["id"], count=delivery["count"])
                self.board.done[MAILERS, "abandon"] = time.time()

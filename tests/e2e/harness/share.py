"""Share groups (KIP-932) and their workers at the level of the wire."""

from dataclasses import dataclass

from harness import fresh_name, now_ms, until
from harness.client import GROUP, MIB, SET, fetched
from harness.errors import Error
from harness.groups import MOVING, PROMPT_GROUPS, Group
from harness.records import batch, batches

ACCEPT, RELEASE, REJECT, RENEW = 1, 2, 3, 4
OPENING, CLOSING = 0, -1
RECORD_LIMIT = 1
# How long a fetch waits when a test expects nothing, or will ask again.
BRIEF_MS = 50
LOCK_MS, DELIVERY_LIMIT = "share.record.lock.duration.ms", "share.delivery.count.limit"
BACKOFF_MS, SCHEDULED = "share.retry.backoff.ms", {"share.schedule.by.timestamp": "true"}
DEAD_LETTER_TOPIC = "errors.deadletterqueue.topic.name"
COPIES_RECORDS = {"errors.deadletterqueue.copy.record.enable": "true"}
TAKES_DEAD_LETTERS = {"errors.deadletterqueue.group.enable": "true"}
HOUR_MS = 3_600_000
PROMPT_SHARES = PROMPT_GROUPS | {
    "group.share.heartbeat.interval.ms": 100,
    "group.share.min.heartbeat.interval.ms": 100,
    "group.share.min.record.lock.duration.ms": 1000,
    "group.share.min.session.timeout.ms": 200,
}


@dataclass
class Job:
    partition: int
    offset: int
    deliveries: int
    value: bytes
    received_ms: int
    headers: list


def tries(jobs):
    """Each job's offset and delivery count."""
    return sorted((job.offset, job.deliveries) for job in jobs)


class ShareGroup(Group):
    def configure(self, configs):
        edits = [(SET, key, str(value)) for key, value in configs.items()]
        response = self.client.edit_configs(self.name, edits, GROUP)
        assert response.error_code == Error.NONE, response.error_message
        return self

    def is_loaded(self):
        # Unlike DescribeGroups, this also waits until a new cluster has reached the level of share groups.
        return self.describe_workers().error_code not in MOVING

    def describe_workers(self, version=None):
        return self.client.call("ShareGroupDescribe", {"group_ids": [self.name]}, version).groups[0]

    def describe_offsets(self, topics=None, version=None):
        request = {"groups": [{"group_id": self.name, "topics": topics}]}
        return self.client.call("DescribeShareGroupOffsets", request, version).groups[0]

    def positions(self):
        response = self.describe_offsets()
        assert response.error_code == Error.NONE
        return {
            (topic.topic_name, it.partition_index): it for topic in response.topics for it in topic.partitions
        }

    def starts(self):
        return {key: position.start_offset for key, position in self.positions().items()}

    def alter(self, topic, starts, version=None):
        partitions = [{"partition_index": index, "start_offset": start} for index, start in starts.items()]
        request = {"group_id": self.name, "topics": [{"topic_name": topic, "partitions": partitions}]}
        return self.client.call("AlterShareGroupOffsets", request, version)

    def delete_offsets(self, topics, version=None):
        request = {"group_id": self.name, "topics": [{"topic_name": name} for name in topics]}
        return self.client.call("DeleteShareGroupOffsets", request, version)


class Worker:
    """A member of a share group that reads one topic, and keeps track of its two epochs.

    Its heartbeats go over the group's connection, and its share session over `client`. `outcomes` always maps
    offsets to types of acknowledgement.
    """

    def __init__(self, group, topic, client=None):
        self.group, self.topic, self.client = group, topic, client or group.client
        self.topic_id = group.client.describe(topic).topic_id
        self.id, self.epoch, self.partitions = fresh_name(), 0, []
        self.session_epoch, self.version = OPENING, None

    def heartbeat(self, version=None, **fields):
        request = {"group_id": self.group.name, "member_id": self.id, "member_epoch": self.epoch, **fields}
        response = self.group.client.call("ShareGroupHeartbeat", request, version)
        if response.error_code == Error.NONE:
            self.epoch = response.member_epoch
        if response.assignment:
            self.partitions = sorted(
                at for it in response.assignment.topic_partitions for at in it.partitions
            )
        return response

    def try_join(self, version=None, **fields):
        return self.heartbeat(version, **{"member_epoch": 0, "subscribed_topic_names": [self.topic]} | fields)

    def join(self, version=None, **fields):
        assert self.try_join(version, **fields).error_code == Error.NONE
        until(lambda: self.partitions or self.heartbeat(version).assignment, "an assignment")
        return self

    def leave(self):
        assert self.heartbeat(member_epoch=-1).error_code == Error.NONE

    def _send(self, api, indexes, outcomes, partition, fields):
        acknowledged = [
            {"first_offset": offset, "last_offset": offset, "acknowledge_types": [kind]}
            for offset, kind in sorted(outcomes.items())
        ]
        partitions = [
            {"partition_index": index, "acknowledgement_batches": acknowledged if index == partition else []}
            for index in indexes
        ]
        request = {
            "group_id": self.group.name,
            "member_id": self.id,
            "share_session_epoch": self.session_epoch,
            "is_renew_ack": RENEW in outcomes.values(),
            "topics": [{"topic_id": self.topic_id, "partitions": partitions}],
        } | fields
        self._sent_epoch = request["share_session_epoch"]
        self.client.send(api, request, self.version)

    def receive(self):
        response = self.client.receive()
        if response.error_code == Error.NONE:
            self.session_epoch = self._sent_epoch + 1
        return response

    def send_fetch(self, outcomes=None, partition=0, **fields):
        limits = {
            "max_wait_ms": BRIEF_MS,
            "min_bytes": 1,
            "max_bytes": MIB,
            "max_records": 500,
            "batch_size": 500,
        }
        self._send("ShareFetch", self.partitions, outcomes or {}, partition, limits | fields)

    def ask(self, outcomes=None, partition=0, **fields):
        """The response to a ShareFetch."""
        self.send_fetch(outcomes, partition, **fields)
        return self.receive()

    def tell(self, outcomes, partition=0, **fields):
        """The response to a ShareAcknowledge."""
        self._send("ShareAcknowledge", [partition], outcomes, partition, fields)
        return self.receive()

    @staticmethod
    def jobs_in(response):
        """The acquired records of a fetch that must have succeeded. Each must have been sent too."""
        assert response.error_code == Error.NONE
        jobs, now = [], now_ms()
        for partition in fetched(response):
            assert (partition.error_code, partition.acknowledge_error_code) == (Error.NONE, Error.NONE)
            sent = {record.offset: record for each in batches(partition.records) for record in each.records}
            jobs += [
                Job(
                    partition.partition_index,
                    offset,
                    span.delivery_count,
                    sent[offset].value,
                    now,
                    sent[offset].headers,
                )
                for span in partition.acquired_records
                for offset in range(span.first_offset, span.last_offset + 1)
            ]
        return jobs

    def fetch(self, outcomes=None, partition=0, **fields):
        return self.jobs_in(self.ask(outcomes, partition, **fields))

    def take(self, count, **fields):
        """Fetches until it has this many jobs, and fails if that gives it more."""
        jobs = []
        until(lambda: jobs.extend(self.fetch(**fields)) or len(jobs) >= count, f"{count} job(s)")
        assert len(jobs) == count, jobs
        return jobs

    def take_only(self, count, **fields):
        """Leaves the other available jobs to other workers."""
        return self.take(count, max_records=count, share_acquire_mode=RECORD_LIMIT, **fields)

    def acknowledge(self, outcomes, partition=0, **fields):
        """The error code of a ShareAcknowledge."""
        response = self.tell(outcomes, partition, **fields)
        return response.error_code or fetched(response)[0].error_code

    def settle(self, outcomes, partition=0):
        """An acknowledgement that must succeed."""
        assert self.acknowledge(outcomes, partition) == Error.NONE

    def reconnect(self, client):
        """Drops its connection without a word, and goes on as the same member."""
        self.client.socket.close()
        self.client, self.session_epoch = client, OPENING
        return self

    def close(self):
        """Ends the share session and leaves the group."""
        assert self.tell({}, share_session_epoch=CLOSING).error_code == Error.NONE
        self.leave()


class Queue(ShareGroup):
    """A new topic, and a new share group that reads it from its start. `connect` makes a connection."""

    def __init__(self, connect, configs=None, partitions=1, topic_configs=None):
        super().__init__(connect())
        self.connect = connect
        self.ready().configure({"share.auto.offset.reset": "earliest"} | (configs or {}))
        self.topic = self.client.topic(partitions, topic_configs)

    def put(self, records, partition=0, codec="none"):
        """Appends one batch. A number stands for that many records."""
        records = [b"%d" % at for at in range(records)] if isinstance(records, int) else records
        self.client.append(self.topic, batch(records, codec), partition)
        return self

    def worker(self):
        """A new member, with a connection of its own."""
        return Worker(self, self.topic, self.connect()).join()

    def restart(self, broker, how="kill", shards=None):
        broker.restart(how, shards)
        return self.reconnect(broker)

    def reconnect(self, broker):
        self.client = broker.client()
        self.client.await_leader(self.topic, 0)
        return self.ready()

    def await_start(self, offset):
        until(lambda: self.starts().get((self.topic, 0)) == offset, f"the group to reach offset {offset}")

    def await_backlog(self, **wanted):
        """Waits until the backlog of partition 0, which is ringlane's own field, has these entries."""

        def has_them():
            position = self.positions().get((self.topic, 0))
            return position and position.backlog.items() >= wanted.items()

        until(has_them, f"the backlog {wanted}")

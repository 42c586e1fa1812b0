"""Several `ringlane serve` processes that form a cluster, and requests that find the right one."""

import json
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from harness import TIMEOUT_SECONDS, fresh_name, pause, until
from harness.broker import Broker
from harness.client import LATEST, Client
from harness.errors import Error
from harness.records import batch, batches, intact_prefix

QUORUM = {"topics": [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]}
PASSING = {
    Error.LEADER_NOT_AVAILABLE,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.NOT_ENOUGH_REPLICAS,
    Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
}


class Node(Broker):
    def __init__(self, binary, directory, node_id, host, voters, **options):
        super().__init__(binary, directory, **options)
        self.id, self.host, self.peer = node_id, host, f"{host}:{self.reserve_port()}"
        self.voters, self.paused = voters, False
        # Where the others call it, if that is not where it listens.
        self.peer_proxy = None

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    def _spawn(self):
        self.flags = ["--node-id", self.id]
        self.flags += ["--peer-listen", self.peer] if self.peer else []
        voters = ",".join(f"{node.id}@{node.peer_proxy or node.peer}" for node in self.voters)
        self.flags += ["--voters", voters] if voters else []
        super()._spawn()

    def call(self, api, request=None, version=None):
        with Client(self.address) as client:
            return client.call(api, request, version)

    def stored(self, topic, partition=0):
        """The batches in this node's segment files, up to the preallocated space or a write in progress."""
        out = []
        for segment in self.segments(topic, partition):
            with suppress(FileNotFoundError):
                out.append(intact_prefix(segment.read_bytes()))
        return b"".join(out)


class Cluster:
    """The nodes of one cluster. Each node that still runs when the test ends must stop cleanly."""

    node_type = Node
    # For `ringlane cluster`.
    client_flags = ()

    def __init__(self, binary, directory):
        self.binary, self.directory, self.nodes = binary, directory, {}
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            # All at once, so that none waits for a quorum that has gone.
            for node in self.running():
                node.process.terminate()

    def __getitem__(self, node_id):
        return self.nodes[node_id]

    def add(self, node_id, voters=(), host="127.0.0.1", **options):
        """A node that is not yet started."""
        directory = self.directory / f"node-{node_id}"
        directory.mkdir()
        node = self.node_type(self.binary, directory, node_id, host, voters, **options)
        self.nodes[node_id] = self._stack.enter_context(node)
        return node

    def form(self, count=3, settings=None, place=lambda _: {}, prepare=lambda _: None):
        """Starts `count` voters. `place` gives further options for a node's id; `prepare` gets the node."""
        voters = []
        for node_id in range(1, count + 1):
            own = dict(place(node_id))
            own["settings"] = (settings or {}) | own.get("settings", {})
            voters.append(self.add(node_id, voters, **own))
            prepare(voters[-1])
        self.start(*voters)
        self.await_nodes(live=list(self.nodes), voters=list(self.nodes))
        return self

    def start(self, *nodes):
        for node in nodes:
            node._spawn()
        for node in nodes:
            node.await_ready()

    def running(self):
        return [node for node in self.nodes.values() if node.process and not node.paused]

    def others(self, *nodes):
        return [node for node in self.nodes.values() if node not in nodes]

    @property
    def bootstrap(self):
        return ",".join(node.address for node in self.nodes.values())

    @contextmanager
    def pausing(self, node):
        pause(node.process)
        node.paused = True
        try:
            yield
        finally:
            node.process.send_signal(signal.SIGCONT)
            node.paused = False

    def run(self, *arguments, via=None):
        """Runs `ringlane cluster`."""
        command = [self.binary, "cluster", *arguments, "--bootstrap", (via or self.running()[0]).address]
        command = [str(part) for part in (*command, *self.client_flags)]
        return subprocess.run(command, capture_output=True, text=True, timeout=2 * TIMEOUT_SECONDS)

    def operate(self, *arguments, via=None):
        """The report of a `ringlane cluster` command that must succeed. A status may tell of an outage."""
        done = self.run(*arguments, "--json", via=via)
        report = json.loads(done.stdout or "null")
        is_outage = (
            arguments == ("status",) and report and (report["offline"] or report["controller"] is None)
        )
        assert done.returncode == (1 if is_outage else 0), done.stderr
        return report

    def await_level(self):
        until(lambda: self.operate("status")["feature_level"] > 1, "the new cluster's level to rise")

    def await_nodes(self, live, voters):
        """Waits until every running node reports exactly these live nodes and voters."""

        def seen_by(node):
            quorum = node.call("DescribeQuorum", QUORUM).topics[0].partitions[0]
            brokers = node.call("DescribeCluster").brokers
            return sorted(b.broker_id for b in brokers), sorted(v.replica_id for v in quorum.current_voters)

        wanted = sorted(live), sorted(voters)
        until(lambda: all(seen_by(node) == wanted for node in self.running()), f"nodes and voters {wanted}")

    def controller(self):
        def agreed():
            quorums = [node.call("DescribeQuorum", QUORUM).topics[0].partitions[0] for node in self.running()]
            leader, *rivals = {quorum.leader_id for quorum in quorums}
            return not rivals and self.nodes.get(leader) in self.running() and self[leader]

        return until(agreed, "a controller")

    def pick(self, role):
        """Returns the controller if `role` asks for it, and otherwise a node that is not the controller."""
        controller = self.controller()
        return controller if role == "controller" else self.others(controller)[0]

    def topic(self, *replica_lists, configs=None, name=None):
        """A new topic, in sync, with a partition for each list of nodes or their ids."""
        lists = [[getattr(node, "id", node) for node in replicas] for replicas in replica_lists]
        topic = {
            "name": name or fresh_name(),
            "num_partitions": -1,
            "replication_factor": -1,
            "assignments": [{"partition_index": at, "broker_ids": ids} for at, ids in enumerate(lists)],
            "configs": [{"name": key, "value": str(value)} for key, value in (configs or {}).items()],
        }
        response = self.running()[0].call("CreateTopics", {"topics": [topic], "timeout_ms": 30_000}).topics[0]
        assert response.error_code == Error.NONE, response
        self.await_in_sync(topic["name"])
        return topic["name"]

    def partitions(self, topic, via=None):
        request = {"topics": [{"name": topic}], "allow_auto_topic_creation": False}
        partitions = (via or self.running()[0]).call("Metadata", request).topics[0].partitions
        return sorted(partitions, key=lambda each: each.partition_index)

    def await_state(self, topic, holds, what):
        """Waits until `holds` is true of each partition, in the metadata of every running node."""

        def everywhere():
            views = [self.partitions(topic, node) for node in self.running()]
            return all(view and all(holds(each) for each in view) for view in views)

        until(everywhere, what)

    def await_in_sync(self, topic):
        def is_whole(each):
            return each.leader_id >= 0 and sorted(each.isr_nodes) == sorted(each.replica_nodes)

        self.await_state(topic, is_whole, "every replica to be in sync")

    def await_isr(self, topic, *nodes):
        ids = sorted(node.id for node in nodes)
        self.await_state(topic, lambda each: sorted(each.isr_nodes) == ids, f"the ISR {ids}")

    def leader(self, topic, partition=0):
        """The running node that leads the partition."""

        def serving():
            for node in self.running():
                with Client(node.address) as client:
                    if client.offset_at(topic, LATEST, partition).error_code == Error.NONE:
                        return node
            return None

        return until(serving, "a leader")

    def append(self, topic, values, partition=0):
        """Writes a batch for each value with acks=all, and retries as an idempotent client does."""
        with Client(self.running()[0].address) as client:
            producer = client.producer()

        def attempt(records):
            with Client(self.leader(topic, partition).address) as client:
                code = client.produce(topic, records, partition).error_code
            assert code == Error.NONE or code in PASSING, code
            return code == Error.NONE

        for sequence, value in enumerate(values):
            records = batch([value], producer=producer, sequence=sequence)
            until(lambda records=records: attempt(records), "an acknowledgement")

    def read_values(self, topic, partition=0):
        with Client(self.leader(topic, partition).address) as client:
            return client.read_values(topic, partition)

    def await_same_bytes(self, topic):
        self.await_in_sync(topic)
        for each in self.partitions(topic):

            def same(each=each):
                first, *rest = [self[id].stored(topic, each.partition_index) for id in each.replica_nodes]
                # The last batches reach the segments a few seconds after they are acknowledged.
                with self[each.leader_id].client() as client:
                    end = client.offset_at(topic, LATEST, each.partition_index)
                is_whole = first and not end.error_code and batches(first)[-1].last + 1 >= end.offset
                return is_whole and all(copy == first for copy in rest)

            until(same, f"the replicas of partition {each.partition_index} to hold the same bytes")

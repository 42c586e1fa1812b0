"""The cluster under test: three nodes, each in a network namespace, with TLS, SASL and ACLs."""

import re
import subprocess

from harness import TIMEOUT_SECONDS, fresh_name, share, until
from harness.bucket import FolderBucket
from harness.client import EARLIEST, LATEST, PRESENT_WAIT_MS, Client
from harness.cluster import Cluster, Node
from harness.errors import Error
from harness.groups import OFFSETS
from harness.records import batches
from harness.security import (
    ACLS_ON,
    PREFIXED,
    ROOT,
    acl,
    grant,
    listening,
    new_user,
    properties,
    sasl,
    with_root,
)
from harness.transactions import PROMPT_TRANSACTIONS, TRANSACTION_STATE, stable_offset

from .topics import (
    ALL_CONFIGS,
    BILLING,
    CLICKS,
    DELIVERY_LIMIT,
    FAILED_JOBS,
    FIRST_CONFIGS,
    JOBS,
    LOCK_S,
    MAILERS,
    PARTITIONS,
    PREFIX,
    PROFILES,
    REPLICAS,
    TOMBSTONE_S,
    places_of,
    rack_of,
)

SETTINGS = {
    **listening("SASL_SSL"),
    **ACLS_ON,
    **PROMPT_TRANSACTIONS,
    "security.inter.broker.protocol": "SSL",
    "min.insync.replicas": 2,
    # librdkafka gives a heartbeat one interval to get its response.
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.session.timeout.ms": 3000,
    "auto.create.topics.enable": "false",
    # A node that returns soon leads again, so each fault hits leaders.
    "leader.imbalance.check.interval.seconds": 1,
    # A leader keeps tombstones for a follower until that has been silent for so long.
    "replica.lag.time.max.ms": 4000,
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
}
# The first release has neither share groups nor a bucket.
NEWER_SETTINGS = share.PROMPT_SHARES | {
    "group.share.heartbeat.interval.ms": 500,
    "group.share.session.timeout.ms": 2000,
    "restore.point.interval.ms": 2000,
    # So that even the short form has sweeps, and the long form's bucket holds little but records.
    "restore.point.retention.ms": 10_000,
}
QUEUE = {
    **share.SCHEDULED,
    **share.COPIES_RECORDS,
    "share.auto.offset.reset": "earliest",
    share.DEAD_LETTER_TOPIC: FAILED_JOBS,
    share.DELIVERY_LIMIT: DELIVERY_LIMIT,
    share.LOCK_MS: LOCK_S * 1000,
    share.BACKOFF_MS: 50,
}
# The controller logs this after 2 s without a restore point. These causes come from nodes that fail or stall.
EXCUSED_ERROR = re.compile(
    r"ERROR no restore point can be taken: ("
    r"\S+ has no leader|\S+ is offline, or its leader is changing|node \d does not answer"
    r"|node \d: \S+: (this broker does not lead the partition|another leader, .* has come in between)"
    r"|this node does not lead the metadata quorum|the metadata quorum lost its leader, .*"
    r"|(node \d: )?(a transaction's commit does not finish|a node has yet to read the last manifest"
    r"|it has a later controller|it has restarted or given up since the cut))$"
)
# How `log verify` ends its lines about an index or a summary, and about a producer snapshot.
DERIVED_ONLY = ("the broker rebuilds it", "the broker does without it")
RIGHTS = [("Read", "topic"), ("Write", "topic"), ("Read", "group"), ("Write", "txn")]


class SecuredNode(Node):
    """A node that keeps one admin connection for each run of its process, since a TLS handshake and
    authentication cost too much to repeat for every poll.
    """

    tls = _root = None

    def _spawn(self):
        self._root = None
        super()._spawn()

    def connect_as(self, credentials):
        """Returns an authenticated connection. Retries until this node knows the user."""

        def attempt():
            client = self._clients.enter_context(Client(self.address, self.tls))
            return client.try_authenticate(*credentials).error_code == Error.NONE and client

        return until(attempt, f"authentication as {credentials[0]}")

    @property
    def root(self):
        self._root = self._root or self.connect_as(ROOT)
        return self._root

    def call(self, api, request=None, version=None):
        try:
            return self.root.call(api, request, version)
        except ConnectionError:
            # A node that cannot name the leaders closes the connection after a Metadata response.
            if api != "Metadata":
                raise
            self._root = None
            return self.root.call(api, request, version)


class Stage(Cluster):
    node_type = SecuredNode

    def __init__(self, binary, directory, has_all_features=True):
        """Without `has_all_features`, the nodes and their clients keep to what the first release has."""
        super().__init__(binary, directory)
        self.has_all_features = has_all_features
        self.configs = ALL_CONFIGS if has_all_features else FIRST_CONFIGS
        self.places = places_of(self.configs)
        self.bucket = FolderBucket(binary, directory / "bucket") if has_all_features else None
        # Those that the nodes have used, in any of their runs.
        self.io_backends = set()

    def start(self, *nodes):
        super().start(*nodes)
        self.io_backends.update(node.io_backend_in_use() for node in nodes)

    def open(self, place_of, authority, shards, tombstone_s=TOMBSTONE_S):
        """`place_of` gives the options for a node's id, and `shards` has each node's count."""
        self.authority, common = authority, SETTINGS
        if self.has_all_features:
            common = NEWER_SETTINGS | SETTINGS | {"remote.storage.url": self.bucket.url}
        voters, secret = [], {"peer.secret": fresh_name() + fresh_name()}
        for node_id, count in shards.items():
            place = place_of(node_id)
            identity = authority.issue("/CN=broker", names=f"IP:{place['host']}")
            settings = common | secret | authority.settings(identity) | {"broker.rack": rack_of(node_id)}
            voters.append(self.add(node_id, voters, shards=count, settings=settings, **place))
            voters[-1].tls = authority.context()
        with_root(voters[0])
        trust = {"ssl.ca.location": str(authority.pem)}
        self.client_flags = ["--client-config", properties(self.directory, sasl(protocol="SASL_SSL") | trust)]
        self.start(*voters)
        self.await_nodes(live=list(self.nodes), voters=list(self.nodes))
        if self.has_all_features:
            self.await_level()

        for topic, configs in self.configs.items():
            self.topic(*REPLICAS, configs=configs, name=topic)
        self.tombstone_s = tombstone_s
        voters[0].root.configure(PROFILES, {"delete.retention.ms": tombstone_s * 1000})
        # The first search for a coordinator makes its topic.
        for key_type in (0, 1):
            voters[0].call("FindCoordinator", {"key": BILLING, "key_type": key_type})
        self.credentials = new_user(voters[0].root)
        grant(voters[0].root, *(acl(self.credentials[0], *right, PREFIX, PREFIXED) for right in RIGHTS))
        self.await_whole()
        self.check_access()
        if self.has_all_features:
            share.ShareGroup(voters[0].root, MAILERS).configure(QUEUE)
        self.client_settings = sasl(self.credentials, "SCRAM-SHA-256", "SASL_SSL") | trust
        self.client_settings["bootstrap.servers"] = self.bootstrap

    def check_access(self):
        """On every node, the clients' user has its own topics and no others."""
        for node in self.running():
            with node.connect_as(self.credentials) as client:
                until(lambda client=client: client.describe(CLICKS).error_code == Error.NONE, "the ACLs")
                assert client.describe(OFFSETS).error_code == Error.TOPIC_AUTHORIZATION_FAILED

    def await_whole(self):
        """Waits until every replica is in sync, and each partition has its preferred leader."""
        for topic in [*self.configs, OFFSETS, TRANSACTION_STATE]:
            self.await_preferred(topic)

    def await_preferred(self, topic):
        def is_whole(each):
            return len(each.isr_nodes) == len(self.nodes) and each.leader_id == each.replica_nodes[0]

        self.await_state(topic, is_whole, f"{topic} to be in sync, under its preferred leaders")

    def await_leaders_other_than(self, node):
        witness = self.others(node)[0]

        def has_moved():
            leaders = {each.leader_id for topic in self.configs for each in self.partitions(topic, witness)}
            return leaders.isdisjoint({node.id, -1})

        until(has_moved, f"others to take over from node {node.id}")

    def check_deposed(self, node):
        """Checks that a node whose partitions have new leaders no longer serves any of them."""
        for topic, partition in self.places:
            code = node.root.offset_at(topic, LATEST, partition).error_code
            assert code == Error.NOT_LEADER_OR_FOLLOWER, f"node {node.id} still leads {topic}-{partition}"

    def stores_key(self, key):
        """Whether a running node's segments of the compacted topic have this long, uncompressed key."""
        return any(key in node.stored(PROFILES, at) for node in self.running() for at in PARTITIONS)

    def _ask_leader(self, topic, partition, time):
        """Looks an offset up on each node in turn. Returns it with the leader's connection, or None."""
        for node in self.running():
            if (response := node.root.offset_at(topic, time, partition)).error_code == Error.NONE:
                return response.offset, node.root
        return None

    def start_offset(self, topic, partition):
        return until(lambda: self._ask_leader(topic, partition, EARLIEST), "a leader")[0]

    def stable_ends(self, *topics):
        """The end offset of each partition of these topics, once no transaction is open in it."""

        def stable_end(topic, partition):
            found = self._ask_leader(topic, partition, LATEST)
            return found and stable_offset(found[1], topic, partition) == found[0] and found

        places = places_of(topics)
        return {at: until(lambda at=at: stable_end(*at), f"transactions to end in {at}")[0] for at in places}

    def unfinished_jobs(self, ends):
        """The partitions in which the share group's start offset is not the end, with its position."""
        for node in self.running():
            if (response := share.ShareGroup(node.root, MAILERS).describe_offsets()).error_code == Error.NONE:
                found = {
                    (JOBS, it.partition_index): it for topic in response.topics for it in topic.partitions
                }
                return [
                    (at, found.get(at))
                    for at in ends
                    if at not in found or found[at].start_offset != ends[at]
                ]
        return "the share group's coordinator"

    def first_on_disk(self, place):
        """The lowest offset that any node's segments may have."""
        return min(int(path.stem) for node in self.nodes.values() for path in node.segments(*place))

    def save_log(self, place, end):
        """Fetches a partition's batches from its leader into a file, and returns the path."""
        path = self.directory / "served" / "{}-{}".format(*place)
        path.parent.mkdir(exist_ok=True)
        at = self.start_offset(*place)

        def next_batches():
            for node in self.running():
                response = node.root.fetch(place[0], at, place[1], max_wait_ms=PRESENT_WAIT_MS)
                if response.error_code != Error.NOT_LEADER_OR_FOLLOWER:
                    assert response.error_code == Error.NONE, f"{place} at {at}: {response}"
                    return batches(response.records)
            return None

        with path.open("wb") as file:
            while at < end:
                got = until(next_batches, f"{place} at {at}")
                file.writelines(each.raw for each in got)
                at = got[-1].last + 1
        return path

    def stop_retention(self):
        self.running()[0].root.configure(CLICKS, {"retention.ms": -1})
        for node in self.running():
            until(lambda node=node: node.root.own_configs(CLICKS)["retention.ms"] == "-1", "the setting")

    def stop_and_verify(self):
        nodes = self.running()
        for node in nodes:
            node.process.terminate()
        for node in nodes:
            node.stop()
        self.verify(*nodes)

    def verify(self, *nodes, were_killed=False):
        """A kill can fall between a segment and its derived files, which the broker then rebuilds."""
        for node in nodes:
            command = [node.binary, "log", "verify", node.data_dir]
            done = subprocess.run(command, capture_output=True, text=True, timeout=4 * TIMEOUT_SECONDS)
            problems = [it for it in done.stdout.splitlines()[:-1] if not it.startswith("note:")]
            only_lacks_derived = problems and all(it.endswith(DERIVED_ONLY) for it in problems)
            assert done.returncode == 0 or (were_killed and only_lacks_derived), done.stdout + done.stderr

    def logged_errors(self):
        """The errors that any node has logged in any run.

        A corrupt replica rebuilds itself, so only the log would show the corruption.
        """
        logs = sorted(self.directory.glob("node-*/*.stderr"))
        lines = [f"{log}: {line}" for log in logs for line in log.read_text().splitlines() if "ERROR" in line]
        return [line for line in lines if not EXCUSED_ERROR.search(line)]

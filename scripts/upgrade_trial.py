"""A rolling upgrade under the acceptance run's load, judged by its checker. scripts/upgrade.sh runs it."""

import argparse
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from acceptance import evidence
from acceptance.checker import judge
from acceptance.facts import Facts
from acceptance.faults import Plan
from acceptance.findings import describe
from acceptance.history import History, events
from acceptance.run import Run
from acceptance.stage import SecuredNode, Stage
from acceptance.topics import CLICKS, PARTITIONS, REPLICAS
from harness import fresh_name, until
from harness.client import BROKER, SET
from harness.errors import Error
from harness.records import batch
from harness.security import Authority

FEATURE = "ringlane.version"
OLD_LEVEL, NEW_LEVEL = 1, 2
SEED = 1
# The released program revives deleted keys on a node that was away for longer than this.
TOMBSTONE_S = 3600
# How a node speaks of a message or a stored command that it does not understand.
UNREADABLE = re.compile(r"panicked|decod|malformed|unreadable|cannot read|unknown|newer", re.IGNORECASE)
REFUSAL = re.compile(r".*(feature level|newer).*")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Trial:
    def __init__(self, stage: Stage, run: Run, old: Path, new: Path) -> None:
        self.stage, self.run, self.old, self.new = stage, run, old, new
        # The topics that were made along the way, each with its `retention.ms`.
        self.topics: dict[str, int] = {}

    def roll(self) -> None:
        first, second, third = self.stage.nodes.values()
        self.exercise(OLD_LEVEL, first)
        self.try_repairing(second)
        for node, binary in [(first, self.new), (second, self.new), (first, self.old), (first, self.new)]:
            self.replace(node, binary)
            # `node` and `third` differ, except after the step back, when `second` is the only new one.
            for controller in (node if binary == self.new else second, third):
                self.exercise(OLD_LEVEL, controller)
        self.replace(third, self.new)
        self.await_level(NEW_LEVEL)
        self.exercise(NEW_LEVEL, third)
        self.try_going_back(third)
        self.try_joining()
        self.exercise(NEW_LEVEL, first)

    def age(self, node: SecuredNode) -> str:
        return "new" if node.binary == self.new else "old"

    def replace(self, node: SecuredNode, binary: Path) -> None:
        node.stop()
        self.run.await_progress()
        # Even when the stopped node is the last old one, for it may return as it was.
        self.check_level(OLD_LEVEL)
        node.binary = binary
        node.start()
        self.stage.await_whole()

    def exercise(self, level: int, controller: SecuredNode) -> None:
        self.make_controller(controller)
        for node in self.stage.running():
            self.change_metadata(node)
        self.run.await_progress()
        self.stage.await_whole()
        self.check_topics()
        self.check_level(level)
        ages = " ".join(map(self.age, self.stage.running()))
        actual = self.stage.controller()
        say(f"nodes {ages}; controller {actual.id} ({self.age(actual)}); level {level}")

    def make_controller(self, wanted: SecuredNode) -> None:
        """No command moves the controller's role, but a controller that loses its vote hands it over."""
        removed = []
        while (controller := self.stage.controller()) is not wanted:
            self.stage.operate("remove-voter", controller.id)
            removed.append(controller)
            until(lambda: self.stage.controller() not in removed, "another controller")
        for node in removed:
            self.stage.operate("add-voter", node.id)
        self.stage.await_nodes(live=list(self.stage.nodes), voters=list(self.stage.nodes))

    def change_metadata(self, via: SecuredNode) -> None:
        """Makes and fills a topic, and changes settings of topics and of the cluster, through one node."""
        topic, number = fresh_name(), 10**9 + len(self.topics)
        created = via.root.create(topic, len(PARTITIONS), len(REPLICAS))
        assert created.error_code == Error.NONE, f"node {via.id} made no topic: {created}"
        self.stage.await_in_sync(topic)
        for partition in PARTITIONS:
            until(partial(self.write, topic, partition), f"a write to {topic}-{partition}")
        via.root.configure(topic, {"retention.ms": number})
        via.root.configure(CLICKS, {"segment.bytes": number})
        rate = (SET, "follower.replication.throttled.rate", str(number))
        assert via.root.edit_configs("", [rate], BROKER).error_code == Error.NONE
        self.topics[topic] = number

    def leader(self, topic: str, partition: int) -> SecuredNode:
        node: SecuredNode = self.stage[self.stage.partitions(topic)[partition].leader_id]
        return node

    def write(self, topic: str, partition: int) -> bool:
        """Only a refusal that has stored nothing may be retried."""
        code = (
            self.leader(topic, partition).root.produce(topic, batch([topic.encode()]), partition).error_code
        )
        assert code in {Error.NONE, Error.NOT_LEADER_OR_FOLLOWER}, f"a write to {topic} got error {code}"
        return bool(code == Error.NONE)

    def check_topics(self) -> None:
        for topic, retention_ms in self.topics.items():
            self.stage.await_preferred(topic)
            for node in self.stage.running():
                configs = node.root.own_configs(topic)
                assert configs == {"retention.ms": str(retention_ms)}, (
                    f"node {node.id}: {topic} has {configs}"
                )
            for partition in PARTITIONS:
                root = self.leader(topic, partition).root
                root.await_leader(topic, partition)
                values = root.read_values(topic, partition)
                assert values == [topic.encode()], f"{topic}-{partition} holds {values}"

    def level_at(self, node: SecuredNode) -> int:
        """The finalized feature level in the ApiVersions response of an upgraded node."""
        client = {"client_software_name": "upgrade-trial", "client_software_version": "1"}
        response = node.call("ApiVersions", client, version=3)
        supported = {it.name: (it.min_version, it.max_version) for it in response.supported_features}
        assert supported[FEATURE] == (OLD_LEVEL, NEW_LEVEL), f"node {node.id} supports {supported}"
        return int({it.name: it.max_version_level for it in response.finalized_features}[FEATURE])

    def await_level(self, level: int) -> None:
        until(lambda: all(self.level_at(it) == level for it in self.stage.running()), f"level {level}")

    def check_level(self, level: int) -> None:
        """Checks that upgraded nodes are at `level`.

        The old release reports no level, and would stop at a higher one, which it cannot read.
        """
        for node in self.stage.running():
            shown = self.stage.operate("status", via=node)["feature_level"]
            if node.binary == self.old:
                assert shown is None, f"the status of old node {node.id} shows level {shown}"
            else:
                assert (shown, self.level_at(node)) == (level, level), (
                    f"node {node.id} is not at level {level}"
                )

    def try_repairing(self, node: SecuredNode) -> None:
        """Checks, on a copy of the node's data, that `log repair` refuses to skip offsets.

        Old nodes could not follow such a log.
        """
        topic, copy = self.stage.topic([node]), node.data_dir.with_name("copy")
        node.stop()
        shutil.copytree(node.data_dir, copy, ignore=shutil.ignore_patterns(f"{topic}-0"))
        node.start()
        self.stage.await_whole()
        refused = subprocess.run([self.new, "log", "repair", copy, "--yes"], capture_output=True, text=True)
        assert (refused.returncode, "feature level" in refused.stderr) == (2, True), refused
        say(f"a repair that would skip offsets: {refused.stderr.strip()}")

    def try_going_back(self, node: SecuredNode) -> None:
        node.stop()
        node.binary = self.old
        node.start_and_fail()
        self.check_refusal(node, "an old program on upgraded data")
        node.binary = self.new
        node.start()

    def try_joining(self) -> None:
        model = self.stage[1]
        node = self.stage.add(len(self.stage.nodes) + 1, model.voters, settings=model.settings)
        del self.stage.nodes[node.id]
        node.binary = self.old
        node.start_and_fail()
        self.check_refusal(node, "an old program that joins")

    def check_refusal(self, node: SecuredNode, what: str) -> None:
        refusal = REFUSAL.search(node.log)
        assert refusal, f"{what} was not told why it is refused:\n{node.log}"
        say(f"{what}: {refusal[0]}")
        # Out of the way of the search for complaints.
        node.log_path.rename(node.log_path.with_suffix(".refused"))


def complaints(directory: Path) -> list[str]:
    lines = [(log, line) for log in sorted(directory.glob("node-*/*.stderr")) for line in log.open()]
    return [f"{log}: {line.rstrip()}" for log, line in lines if "ERROR" in line or UNREADABLE.search(line)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("old", "new", "directory"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    old, new, directory = arguments.old, arguments.new, arguments.directory
    directory.mkdir(parents=True)
    say(f"the history and the nodes' logs are in {directory}")

    plan, path = Plan(SEED), directory / "history.jsonl"
    # The harness prints each node's log when the node ends.
    with (
        redirect_stdout(None),
        Stage(old, directory, has_all_features=False) as stage,
        History(path) as history,
    ):
        stage.open(lambda _: {"host": "127.0.0.1"}, Authority(directory), plan.shards, TOMBSTONE_S)
        # For the commands: only the new one shows the level.
        stage.binary = new
        run = Run(stage, None, history, plan, SEED, say)
        trial = Trial(stage, run, old, new)
        with run.under_load():
            trial.roll()

    facts = Facts(events(path))
    counts = evidence.counts_of_work(facts) | {"topics made meanwhile": len(trial.topics)}
    say("\n".join(f"{count:>9} {what}" for what, count in counts.items()))
    problems = describe(judge(facts)).splitlines() + complaints(directory)
    problems += [f"there were no {what}" for what, count in counts.items() if not count]
    say("\n".join(problems) or "the upgrade lost and repeated nothing")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

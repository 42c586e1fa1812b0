"""Every feature at once, under faults; and that the checker of that run finds what it is there to find."""

from contextlib import nullcontext

import pytest

from acceptance import evidence, plant, resources
from acceptance.checker import check, judge
from acceptance.facts import Facts
from acceptance.faults import KINDS, Plan
from acceptance.findings import Kind, describe
from acceptance.history import History, events
from acceptance.run import Run
from acceptance.stage import Stage
from acceptance.topics import ORDERS
from harness.network import Network, rerun_in_own_network


def kinds(history):
    return {finding.kind for finding in check(history)}


def test_every_feature_together_under_faults(request, binary, authority, tmp_path, capfd):
    seconds, seed = (request.config.getoption(f"--acceptance-{name}") for name in ("seconds", "seed"))
    # The long form reports as it goes, and the short form only if it fails.
    aloud = capfd.disabled if seconds else nullcontext
    with aloud():
        options = [f"--acceptance-seconds={seconds}", f"--acceptance-seed={seed}"]
        if rerun_in_own_network(request, binary, tmp_path, options):
            return

    def say(text):
        with aloud():
            print(text, flush=True)

    plan, path = Plan(seed), tmp_path / "history.jsonl"
    say(f"\n--acceptance-seed={seed}; the history and the nodes' logs are in {tmp_path}")
    with Network() as network, Stage(binary, tmp_path) as stage, History(path) as history:
        stage.open(network.place, authority, plan.shards)
        Run(stage, network, history, plan, seed, say).perform(seconds)

    facts = Facts(events(path))
    counts, samples = evidence.counts(facts), facts.others["sample"]
    say("\n".join(f"{count:>9} {what}" for what, count in counts.items()))
    say(f"{sum(unit.has_unknown_outcome for unit in facts.units.values()):>9} commits left in doubt")
    if seconds:
        say(resources.table(samples, plan.survivor))

    if findings := judge(facts):
        pytest.fail(describe(findings))
    assert stage.logged_errors() == []
    assert [what for what, count in counts.items() if not count] == []

    orders = facts.logs[ORDERS, 0]
    victim = orders[len(orders) // 2]
    for spoil, kind in [(plant.loss, Kind.LOST), (plant.duplicate, Kind.REPEATED)]:
        findings = check(spoil(events(path), victim))
        assert {finding.kind for finding in findings} == {kind}
        assert all(victim.id in finding.detail for finding in findings)
    if seconds:
        assert resources.growth(samples, plan.survivor) == []


class Story:
    """A made-up history, about one partition. Each event takes a second."""

    def __init__(self, **cleaning):
        self.events = []
        self.add("topic", topic="t", partitions=1, **cleaning)

    def __iter__(self):
        return iter(self.events)

    def add(self, kind, after_s=1, **fields):
        at = self.events[-1]["at"] + after_s if self.events else 0
        self.events.append({"kind": kind, "at": at, **fields})
        return self

    def send(self, name, offset=None, **fields):
        """It is acknowledged if it has an offset."""
        plain = {"client": "p", "topic": "t", "key": None, "tombstone": False, "unit": None, "source": None}
        self.add("send", id=name, partition=0, digest=0, **plain | fields)
        return self if offset is None else self.add("ack", id=name, offset=offset)

    def end(self, unit, told, offset=None):
        """Asks for the commit. `told` is None if no response comes."""
        if offset is not None:
            self.add("offsets", unit=unit, group="g", offsets=[[0, offset]])
        self.add("commit", unit=unit)
        return self if told is None else self.add("outcome", unit=unit, committed=told)

    def read(self, reader, text, topic="t"):
        """`text` is like "a0 b1": names, each with its offset."""
        for name, *offset in text.split():
            offset = int("".join(offset))
            self.add("read", reader=reader, topic=topic, partition=0, offset=offset, id=name, digest=0)
        return self

    def read_all(self, text, reader="r"):
        return self.read(reader, text).add("finish", reader=reader)

    def join(self, reader, text):
        return self.add("assign", reader=reader, group="g").read(reader, text)

    def look_up(self, offset):
        return self.add("lookup", client="c", group="g").respond(offset)

    def respond(self, offset):
        return self.add("position", client="c", group="g", offsets=[[0, offset]])

    def wait(self, seconds):
        return self.add("notice", after_s=seconds)


def three(**cleaning):
    return Story(**cleaning).send("a", 0).send("b", 1).send("c", 2)


@pytest.mark.parametrize(
    ("read", "found"),
    [
        ("a0 b1 c2", set()),
        ("b1 c2", {Kind.LOST}),
        ("a0 c2", {Kind.LOST}),
        ("a0 b1", {Kind.LOST}),
        ("", {Kind.LOST}),
        ("a0 b1 b1 c2", {Kind.REPEATED}),
        ("a0 b1 c2 c3", {Kind.REPEATED}),
        ("a0 c2 b1", {Kind.REORDERED}),
        ("a0 b1 c2 x3", {Kind.NEVER_WRITTEN}),
    ],
)
def test_the_checker_holds_each_reader_to_what_was_acknowledged(read, found):
    assert kinds(three().read_all(read)) == found
    assert kinds(three().read_all("a0 b1 c2", "other").read_all(read)) == found


def test_the_checker_finds_writes_that_were_swapped_overwritten_or_changed():
    assert kinds(Story().send("a", 1).send("b", 0).read_all("b0 a1")) == {Kind.REORDERED}
    assert kinds(Story().send("a", 1).send("b", 0, client="q").read_all("b0 a1")) == set()
    assert kinds(Story().send("a", 0, unit="u").send("b", 0).read_all("b0")) == {Kind.LOST}
    assert kinds(Story().send("a").add("ack", id="a", offset=None).read_all("")) == {Kind.LOST}
    changed = three().read_all("a0 b1 c2")
    changed.events[-2]["digest"] = 1
    assert kinds(changed) == {Kind.NEVER_WRITTEN, Kind.LOST}


def test_the_checker_passes_no_history_that_nobody_read_to_its_end():
    assert kinds(three().read("r", "a0")) == {Kind.UNFINISHED}


def test_an_unanswered_write_may_be_there_or_not_but_not_both():
    for first, second, found in [("", "", set()), ("a0", "a0", set()), ("a0", "", {Kind.LOST})]:
        assert kinds(Story().send("a").read_all(first).read_all(second, "other")) == found


@pytest.mark.parametrize(
    ("told", "read", "found"),
    [
        (True, "a0 b1", set()),
        (True, "", {Kind.LOST}),
        (False, "", set()),
        (False, "a0", {Kind.ABORTED_YET_READ}),
        (None, "a0 b1", set()),
        (None, "", set()),
        (None, "a0", {Kind.LOST}),
    ],
)
def test_a_transaction_is_read_whole_or_not_at_all_and_as_its_producer_was_told(told, read, found):
    assert kinds(Story().send("a", 0, unit="u").send("b", 1, unit="u").end("u", told).read_all(read)) == found


def test_a_transaction_whose_commit_was_never_asked_for_must_not_be_read():
    assert kinds(Story().send("a", 0, unit="u").read_all("a0")) == {Kind.ABORTED_YET_READ}


def test_compaction_excuses_only_a_record_that_a_committed_one_had_replaced():
    def first():
        return Story(tombstone_s=100).send("a", 0, key="k")

    assert kinds(first().send("b", 1, key="k").read_all("b1")) == set()
    assert kinds(first().send("b", 1, key="k").read_all("a0")) == {Kind.LOST}
    assert kinds(first().send("b", 1, key="other").read_all("b1")) == {Kind.LOST}
    assert kinds(first().send("b", 1, key="k", unit="u").end("u", False).read_all("")) == {Kind.LOST}
    passed_early = first().send("b", 1, key="other").read("r", "b1")
    assert kinds(passed_early.send("c", 2, key="k").read_all("c2")) == {Kind.LOST}


def test_a_tombstone_may_go_only_when_it_is_old_and_its_keys_values_are_gone():
    for age_s, read, found in [(200, "", set()), (50, "", {Kind.LOST}), (200, "a0", {Kind.LOST})]:
        story = Story(tombstone_s=100).send("a", 0, key="k").send("b", 1, key="k", tombstone=True)
        assert kinds(story.wait(age_s).read_all(read)) == found


def test_only_a_reader_that_took_longer_than_a_tombstones_life_may_get_the_value_without_it():
    for pause_s, found in [(200, set()), (50, {Kind.LOST})]:
        story = Story(tombstone_s=100).send("a", 0, key="k").send("b", 1, key="k", tombstone=True).wait(200)
        assert kinds(story.read("r", "a0").wait(pause_s).read_all("")) == found


def test_retention_excuses_only_old_records_at_the_start():
    assert kinds(three(retention_s=100).wait(200).read_all("c2")) == set()
    assert kinds(three(retention_s=100).wait(50).read_all("c2")) == {Kind.LOST}
    assert kinds(three(retention_s=100).add("frozen").wait(200).read_all("c2")) == {Kind.LOST}
    assert kinds(three(retention_s=100).wait(200).add("frozen").read_all("a0 c2")) == {Kind.LOST}


def in_group():
    return three().read_all("a0 b1 c2").add("group", group="g", topic="t", copies=False)


def test_a_member_may_repeat_only_what_was_not_committed_and_may_skip_nothing():
    for read, found in [("b1 c2", set()), ("a0 b1 c2", {Kind.POSITION_WENT_BACK}), ("b1", {Kind.LOST})]:
        assert kinds(in_group().join("m", "a0 b1").end("u", True, offset=1).join("n", read)) == found


def test_a_position_is_one_that_was_committed_and_never_goes_back():
    def at_one():
        return in_group().join("m", "a0 b1 c2").end("u", True, offset=1)

    back, invented = {Kind.POSITION_WENT_BACK}, {Kind.POSITION_NEVER_COMMITTED}
    assert kinds(at_one().look_up(-1)) == back
    assert kinds(at_one().end("v", True, offset=2).look_up(1)) == back
    assert kinds(at_one().add("lookup", client="c", group="g").end("v", True, offset=2).respond(1)) == set()
    assert kinds(at_one().end("v", None, offset=2).look_up(1).look_up(2)) == set()
    assert kinds(at_one().end("v", None, offset=2).look_up(2).look_up(1)) == back
    assert kinds(at_one().look_up(2)) == invented
    assert kinds(at_one().end("v", False, offset=2).look_up(2)) == invented


def test_a_transaction_of_unknown_outcome_stores_its_offsets_just_if_it_stores_its_records():
    for read, position, found in [
        ("a0", 1, set()),
        ("", -1, set()),
        ("a0", -1, {Kind.POSITION_WENT_BACK}),
        ("", 1, {Kind.POSITION_NEVER_COMMITTED}),
    ]:
        story = Story().send("a", 0, unit="u").end("u", None, offset=1).add("reopened")
        assert kinds(story.read_all(read).look_up(position)) == found


@pytest.mark.parametrize(
    ("sources", "found"),
    [("abc", set()), ("ac", {Kind.LOST}), ("abbc", {Kind.REPEATED}), ("acb", {Kind.REORDERED})],
)
def test_each_record_is_copied_once_and_in_order(sources, found):
    story = three().add("topic", topic="out", partitions=1).add("group", group="g", topic="t", copies=True)
    story.join("m", "a0 b1 c2")
    for offset, (name, source) in enumerate(zip("wxyz", sources, strict=False)):
        story.send(name, offset, topic="out", source=source).read("r", f"{name}{offset}", topic="out")
    assert kinds(story.read_all("a0 b1 c2")) == found


def test_replicas_hold_the_same_bytes_and_no_open_transaction():
    for digest, left_open, found in [
        ("x", 0, set()),
        ("y", 0, {Kind.REPLICAS_DIFFER}),
        ("x", 1, {Kind.UNFINISHED}),
    ]:
        story = Story().read_all("").add("replica", node=1, topic="t", partition=0, digest="x", open=0)
        assert (
            kinds(story.add("replica", node=2, topic="t", partition=0, digest=digest, open=left_open))
            == found
        )


@pytest.mark.parametrize("measure", ["resident_mib", "open_files"])
def test_steady_growth_is_found_and_warming_up_and_spikes_are_not(measure):
    def growth(value_at):
        flat = {"node": 1, "resident_mib": 50, "open_files": 50}
        return resources.growth([flat | {"at": at, measure: value_at(at)} for at in range(1800)], 1)

    assert growth(lambda at: min(at, 50) + (40 if at % 10 == 0 else 0)) == []
    (complaint,) = growth(lambda at: 50 + at / 150)
    assert measure in complaint


def test_a_seed_decides_the_faults_and_each_round_has_every_kind():
    for seed in range(20):
        plan, twin = Plan(seed), Plan(seed)
        shards, faults = dict(plan.shards), plan.next_round()
        assert faults == twin.next_round()
        assert sorted(fault.kind for fault in faults) == sorted(KINDS)
        for fault in faults:
            for node, count in zip(fault.victims, fault.shards, strict=False):
                assert node != plan.survivor
                assert count != shards[node]
                shards[node] = count

"""The checker holds a restored node to a prefix of each log, whole transactions, and positions that fit."""

import pytest

from acceptance.findings import Kind
from acceptance.story import Story, kinds, three


def restored(story, read, end, backup_at=0, position=None, group="g"):
    positions = [] if position is None else [[group, "t", 0, position]]
    story.add("restored", reader="node", backup_at=backup_at, ends=[["t", 0, end]], positions=positions)
    return kinds(story.read_all(read, "node"))


@pytest.mark.parametrize(
    ("read", "end", "found"),
    [
        ("", 0, set()),
        ("a0 b1", 2, set()),
        ("a0 b1 c2", 3, set()),
        ("a0", 2, {Kind.LOST}),
        ("b1", 2, {Kind.LOST}),
        ("a0 c2", 3, {Kind.LOST}),
        ("b1 a0", 2, {Kind.REORDERED}),
        ("a0 x1", 1, {Kind.NEVER_WRITTEN}),
    ],
)
def test_a_restored_log_is_a_prefix(read, end, found):
    assert restored(three().read_all("a0 b1 c2"), read, end) == found


def test_a_restored_node_does_not_stand_in_for_a_reader_of_the_cluster():
    assert restored(three(), "a0", 1) == {Kind.UNFINISHED}


def test_a_restore_has_all_that_was_acknowledged_before_the_backup():
    for unit in (None, "u"):
        story = Story().send("a", 0, unit=unit).end("u", True).read_all("a0")
        assert restored(story, "", 0, backup_at=story.now) == {Kind.LOST}


@pytest.mark.parametrize(
    ("read", "end", "found"),
    [
        ("", 2, set()),
        ("a0 b1", 2, set()),
        ("a0 b1", 4, set()),
        ("a0", 1, {Kind.LOST}),
        ("a0", 2, {Kind.LOST}),
        ("c3", 4, {Kind.LOST}),
    ],
)
def test_a_restore_has_the_first_transactions_of_a_producer_and_each_whole(read, end, found):
    story = Story().send("a", 0, unit="u").send("b", 1, unit="u").end("u", True)
    assert restored(story.send("c", 3, unit="v").end("v", True).read_all("a0 b1 c3"), read, end) == found


def test_a_restore_commits_no_aborted_transaction():
    story = Story().send("a", 0, unit="u").end("u", False).read_all("")
    assert restored(story, "a0", 1) == {Kind.ABORTED_YET_READ}


def test_a_value_is_not_replaced_by_one_that_the_restore_lacks():
    def twice():
        return Story(tombstone_s=100).send("a", 0, key="k").send("b", 1, key="k").read_all("b1")

    assert restored(twice(), "b1", 2) == set()
    assert restored(twice(), "", 1) == {Kind.LOST}


def consumed():
    story = three().read_all("a0 b1 c2").add("group", group="g", topic="t", copies=False)
    return story.join("m", "a0 b1 c2")


def test_no_restored_group_is_past_the_end():
    assert restored(consumed().end("u", True, offset=2), "a0 b1", 2, position=2) == set()
    assert restored(consumed().end("u", True, offset=2), "a0", 1, position=2) == {Kind.POSITION_PAST_END}
    assert restored(consumed(), "a0", 1, position=2, group="share group") == {Kind.POSITION_PAST_END}


def test_a_restored_position_was_committed_and_is_no_older_than_the_backup():
    for position, found in [
        (1, set()),
        (3, set()),
        (-1, {Kind.POSITION_WENT_BACK}),
        (2, {Kind.POSITION_NEVER_COMMITTED}),
    ]:
        story = consumed().end("u", True, offset=1).wait(1)
        backup_at = story.now
        assert restored(story.end("v", True, offset=3), "a0 b1 c2", 3, backup_at, position) == found


def test_a_restore_has_a_transactions_offsets_just_if_it_has_its_records():
    for copy, position, found in [
        ("d3", 1, set()),
        ("", -1, set()),
        ("d3", -1, {Kind.POSITION_WENT_BACK}),
        ("", 1, {Kind.POSITION_NEVER_COMMITTED}),
    ]:
        story = Story().send("d", 3, unit="u").end("u", True, offset=1).read_all("d3")
        story.add("group", group="g", topic="t", copies=False).join("m", "d3")
        assert restored(story, copy, 4, position=position) == found

"""The checker finds records that were lost, repeated or reordered, and excuses only what cleaning took."""

import pytest

from acceptance.findings import Kind
from acceptance.story import Story, kinds, three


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

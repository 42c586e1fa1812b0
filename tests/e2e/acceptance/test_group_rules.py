"""The checker finds wrong positions of groups, and wrong copies."""

import pytest

from acceptance.findings import Kind
from acceptance.story import Story, kinds, three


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

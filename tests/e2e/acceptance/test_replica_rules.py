"""The checker finds replicas that differ, also in segments that have left the disks."""

import pytest

from acceptance.findings import Kind
from acceptance.replicas import complete
from acceptance.story import Story, kinds
from harness.records import Record, batch, batches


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


def log(text):
    """`text` is like "a0 b1": the value and the offset of each batch."""
    return batches(
        b"".join(batch([Record(it[:1].encode(), time=0)], base=int(it[1:])) for it in text.split())
    )


@pytest.mark.parametrize(
    ("evicted", "first", "stored", "whole"),
    [
        ("b2 a1", 3, "c3 d4", "a1 b2 c3 d4"),
        # What it never had is borrowed, and what retention took is left out.
        ("z0 a1 a1", 4, "d4", "a1 b2 c3 d4"),
        # Nothing that is wrong with its own segments is covered up.
        ("a1 x2", 3, "c3 d4", "a1 x2 c3 d4"),
        ("a1", 2, "b2 d4", "a1 b2 d4"),
        ("a1", 2, "c3 d4", "a1 c3 d4"),
        ("a1 b2", 3, "c3", "a1 b2 c3"),
    ],
)
def test_a_replica_borrows_only_batches_before_its_files_that_it_did_not_evict(evicted, first, stored, whole):
    completed, _ = complete(log(stored), first, log(evicted), served=log("a1 b2 c3 d4"))
    assert [each.raw for each in completed] == [each.raw for each in log(whole)]

"""A bucket that a release stored, and the data directory that goes with it, still open."""

import re
import struct

import pytest

from harness.bucket import FolderBucket, await_problem, backup
from harness.formats import BUCKET_ARCHIVES, BUCKET_SETTINGS, extract, manifest, survey_of_tiers
from harness.manual import rows, spans
from harness.records import batch
from storage.test_formats import PAGE, assert_intact, changed, pattern_of, state_of

NAMES = sorted(BUCKET_ARCHIVES)


def unpack(binary, root, name):
    return FolderBucket(binary, root / "bucket"), extract(name, root)


@pytest.mark.parametrize("name", NAMES)
def test_a_node_goes_on_with_the_bucket_that_a_release_stored(binary, brokers, tmp_path, name):
    bucket, notes = unpack(binary, tmp_path, name)
    owner = brokers(**bucket.options(BUCKET_SETTINGS))
    owner.data_dir = tmp_path / "owner"
    assert_intact(owner)
    assert survey_of_tiers(owner.start()) == notes["served"]
    owner.client().append("long", batch([b"next"]))
    backup(owner)
    assert not re.search(" (WARN|ERROR) ", owner.log)


@pytest.mark.parametrize("name", NAMES)
def test_each_restore_point_that_a_release_stored_can_be_restored(binary, brokers, tmp_path, name):
    bucket, notes = unpack(binary, tmp_path, name)
    drill, heir = brokers(settings=BUCKET_SETTINGS), brokers(settings=BUCKET_SETTINGS)
    bucket.restore(drill, "--drill", "--at", notes["early_ms"])
    assert survey_of_tiers(drill.start()) == notes["served_early"]
    heir.data_dir = tmp_path / "unfinished"
    assert heir.start_and_fail() == 1
    assert survey_of_tiers(bucket.restore(heir).start()) == notes["served"]


def test_a_newer_manifest_is_not_restored_and_nothing_is_written_after_it(binary, brokers, tmp_path):
    bucket, _ = unpack(binary, tmp_path, NAMES[-1])
    (version,) = [int(row["Version"]) + 1 for row in rows(PAGE, "Format") if "manifest" in row["Format"]]
    last = max((bucket.path / "manifests").iterdir())
    last.write_bytes(b"ringlane" + struct.pack(">H", version) + b"a later layout")
    before = state_of(bucket.path)
    done = bucket.try_restore(brokers())
    assert (done.returncode, "newer ringlane" in done.stderr) == (2, True), done.stderr
    owner = brokers(**bucket.options(BUCKET_SETTINGS))
    owner.data_dir = tmp_path / "owner"
    await_problem(owner.start(), "newer ringlane")
    owner.stop()
    assert changed(before, state_of(bucket.path)) == []


def test_the_fixtures_hold_every_kind_of_object_that_the_manual_lists_and_no_other():
    title = "In a bucket"
    kinds = [
        re.compile("bucket/" + pattern_of(name)) for row in rows(PAGE, title) for name in spans(row[title])
    ]
    files = [path for name in NAMES for path in manifest(name)["files"]]
    objects = [path for path in files if path.startswith("bucket/") and not path.endswith("/")]
    assert [kind.pattern for kind in kinds if not any(map(kind.fullmatch, objects))] == []
    assert [path for path in objects if not any(kind.fullmatch(path) for kind in kinds)] == []

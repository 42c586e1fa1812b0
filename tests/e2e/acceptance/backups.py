"""Takes restore points, restores nodes from them, and reads those nodes into the history."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from harness.broker import Broker
from harness.bucket import FolderBucket
from harness.formats import TIMELESS
from harness.groups import Group
from harness.security import ACLS_ON, ROOT, listening
from harness.share import ShareGroup

from .positions import NO_OFFSET
from .readers import Reader
from .topics import BILLING, COPYING, JOBS, MAILERS, ORDERS, PARTITIONS

# A restore raises each leader epoch by 10,000 or more, and only then aborts the open transactions.
LAST_FORMER_EPOCH = 9999


class Backup(NamedTuple):
    name: str
    bucket: FolderBucket
    # The last restore point covers all that was acknowledged before this time.
    at: float


def back_up(stage, name, copy=False):
    """With `copy`, the backup is the bucket as it would stay if the cluster were lost right now."""
    target = stage.directory / f"bucket-{name}"
    if copy:
        # The sweep would outrun a copy of the whole history, so most of it is copied ahead.
        _link_new_files(stage.bucket.path, target, is_manifest=False)
    at = time.time()
    stage.operate("backup")
    if not copy:
        return Backup(name, stage.bucket, at)
    # Objects never change, and each exists before the first manifest that names it. So manifests go first.
    for is_manifest in (True, False):
        _link_new_files(stage.bucket.path, target, is_manifest)
    return Backup(name, FolderBucket(stage.binary, target), at)


def _link_new_files(source, target, is_manifest):
    for directory, _, files in os.walk(source / "manifests" if is_manifest else source):
        inside = target / os.path.relpath(directory, source)
        if is_manifest or inside != target / "manifests":
            inside.mkdir(parents=True, exist_ok=True)
            for file in set(files) - set(os.listdir(inside)):
                with suppress(FileNotFoundError):
                    os.link(os.path.join(directory, file), inside / file)


def read_restored(stage, board, backup):
    """The node has the old security settings, so the reader needs the restored user and ACLs."""
    name, authority = f"restored-{backup.name}", stage.authority
    directory = stage.directory / f"node-{name}"
    directory.mkdir()
    settings = TIMELESS | ACLS_ON | listening("SASL_SSL") | authority.settings(authority.issue("/CN=broker"))
    with Broker(stage.binary, directory, settings=settings) as node:
        root = backup.bucket.restore(node).start().client(tls=authority.context()).authenticate(*ROOT)
        for place in stage.places:
            root.await_leader(*place)
        ends = [(*at, root.end_of_epoch(at[0], LAST_FORMER_EPOCH, at[1]).end_offset) for at in stage.places]
        board.history.add("restored", reader=name, backup_at=backup.at, ends=ends, positions=_positions(root))
        reader = Reader(board, name, stage.places, own={"bootstrap.servers": node.address})
        reader.start()
        try:
            reader.finish_at({place: root.end_offset(*place) for place in stage.places})
        finally:
            reader.stopping.set()


def _positions(root):
    found = {(name, ORDERS): Group(root, name).ready().offsets() for name in (BILLING, COPYING)}
    found[MAILERS, JOBS] = ShareGroup(root, MAILERS).ready().starts()
    return [
        (group, topic, at, offsets.get((topic, at), NO_OFFSET))
        for (group, topic), offsets in found.items()
        for at in PARTITIONS
    ]

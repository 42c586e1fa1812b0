"""The log says who changed what, and what retention removed."""

from harness import until
from harness.broker import PROMPT_MAINTENANCE
from harness.client import BROKER, SET
from harness.records import batch
from harness.security import ACLS_ON, ROOT, acl, grant, listening, new_user, revoke_all, with_root
from security.test_quotas import PRODUCE, alter


def test_each_change_is_logged_once_with_its_author_and_no_refused_one(brokers):
    broker = with_root(brokers(settings=listening("SASL_PLAINTEXT") | ACLS_ON)).start()
    root = broker.client().authenticate(*ROOT)
    root.topic(name="t")
    assert root.create("t").error_code
    root.create("dry", validate_only=True)
    root.grow("t", 2)
    root.configure("t", {"retention.ms": 5000})
    root.edit_configs("", [(SET, "num.partitions", "2")], BROKER)
    root.append("t", batch([b"v"]))
    root.delete_records("t", 1)
    user, password = new_user(root)
    grant(root, acl("line\nbreak", "Read", "topic", "t"))
    revoke_all(root, "line\nbreak")
    alter(root, {"user": "ada"}, PRODUCE, 1000)
    assert broker.client().authenticate(user, password).delete("t").error_code
    root.delete("t")
    broker.stop()

    rule = 'the ACL Allow Read on Literal Topic "t" to "User:line\\nbreak" from "*"'
    author = '"User:root" at 127.0.0.1 '
    assert [line.split(author)[1] for line in broker.log.splitlines() if author in line] == [
        "created topic t with 1 partitions, 1 replica(s) and {}",
        "raised topic t to 2 partitions",
        'changed retention.ms of topic t to "5000"',
        'changed num.partitions of all nodes to "2"',
        "deleted the records of t-0 before offset 1",
        f'set the SCRAM-SHA-256 password of user "{user}"',
        f"added {rule}",
        f"deleted {rule}",
        'changed producer_byte_rate of user "ada" to "1000"',
        "deleted topic t",
    ]


def test_retention_says_what_it_removed(brokers):
    broker = brokers(settings=PROMPT_MAINTENANCE).start()
    client, records = broker.client(), batch([b"a", b"b", b"c"])
    client.append(client.topic(name="t"), records)
    client.configure("t", {"retention.ms": 1})
    until(lambda: f"t-0: retention.ms removed offsets 0 to 2, {len(records)} bytes" in broker.log, "the log")

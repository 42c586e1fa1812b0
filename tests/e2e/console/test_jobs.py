"""Each job of the console, with ACLs off and on."""

import csv
import json
import re
from base64 import b64decode
from urllib.parse import quote

from playwright.sync_api import expect

from console.page import HOSTILE, figure, fill, press, shows, submit, values
from harness import fresh_name, now_ms
from harness.errors import Error
from harness.groups import Group, Member
from harness.records import Record, batch
from harness.registry import avro, field, framed
from harness.share import Queue
from harness.transactions import Producer


def test_a_topic_is_created_changed_and_deleted(site):
    page, name = site.visit("topics"), fresh_name()
    submit(page, "Create topic", {"Name": "a b"}, "Create", refusal="name")
    submit(page, "Create topic", {"Name": name, "Partitions": 2, "Settings": "retention.ms=30d"}, "Create")
    shows(page, "There are no records here yet.")
    site.client.append(name, batch([bytes(2000)]))
    page.get_by_role("link", name="Partitions").click()
    figure(page, "Size").to_have_text(re.compile(r"2\.\d+ KiB"))
    submit(page, "Add partitions", {"Partitions in all": 3}, "Add")
    figure(page, "Partitions").to_have_text("3")
    page.get_by_role("link", name="Settings").click()
    submit(page, "Edit retention.bytes", {"Value": "lots"}, "Save", refusal="whole number")
    submit(page, "Edit cleanup.policy", {"Value": "compact"}, "Save")
    shows(page, "30 d", "retention.ms has no effect")
    submit(page, "Reset retention.ms", {}, "Reset")
    assert site.client.own_configs(name) == {"cleanup.policy": "compact"}
    submit(
        page, "Delete topic", {"Type the topic's name to confirm": "no"}, "Delete", refusal="not the topic's"
    )
    submit(page, "Delete topic", {"Type the topic's name to confirm": name}, "Delete")
    site.client.await_deletion(name)
    page.goto(f"{page.url}/{name}")
    shows(page, "There is no such topic")


def test_records_are_browsed_from_any_place_and_searched(site):
    topic, start = site.client.topic(3), now_ms() // 1000 * 1000 - 200_000
    for partition in range(3):
        numbers = range(partition, 120, 3)
        records = [
            Record(b'{"n":%d}' % n, b"k%d" % n, start + 1000 * n, [(b"odd", b"%d" % (n % 2))])
            for n in numbers
        ]
        site.client.append(topic, batch(records, "lz4"), partition)
    Producer(site.client).start().send(topic, [b"aborted"]).finish(commit=False)

    def listed(numbers):
        values(page).to_have_text([f'{{"n":{n}}}' for n in numbers])

    page = site.visit(f"topics/{topic}")
    listed(range(119, 69, -1))
    for last in (19, -1):
        press(page, "Show more")
        listed(range(119, last, -1))
    for search, found in [
        ("key=k7", [7]),
        ("value.n=11", [11]),
        ("key:k11 header.odd=0", range(118, 109, -2)),
    ]:
        fill(page, {"Search": search})
        page.keyboard.press("Enter")
        listed(found)
    page.reload()
    listed(range(118, 109, -2))
    for search, said in [("zebra", "No record matches"), ('"open', "not closed")]:
        fill(page, {"Search": search})
        press(page, "Search")
        shows(page, said)
    fill(page, {"Search": "", "Partition": "1", "Start": "offset", "Offset": 38})
    press(page, "Search")
    listed([115, 118])
    listed_from = site.visit(f"topics/{topic}?start=time&time={start + 117_000}", timezone_id="Asia/Kolkata")
    values(listed_from).to_have_text(['{"n":117}', '{"n":118}', '{"n":119}'])


def test_records_are_sent_followed_decoded_and_sent_again(site):
    topic, other = site.client.topic(), site.client.topic()
    schema_id = site.registry.register(f"{topic}-value", avro(field("n", "long")))
    page = site.visit(f"topics/{topic}")
    press(page, "Live tail")
    shows(page, "Waiting for records")
    site.client.append(topic, batch([framed(schema_id, b"\x0e"), b"\xff\x00"]))
    press(page, "Send record")
    expect(page.get_by_label("Encode this JSON")).to_be_checked()
    page.get_by_label("Encode this JSON").uncheck()
    fill(page, {"Key": "k", "Value": '{"id":9007199254740993}', "Headers": "a=b"})
    press(page, "Send")
    values(page).to_have_text(['{"id":9007199254740993}', "ff 00", '{"n":7}'])
    press(page, "Live tail")
    page.locator("tr.summary").first.click()
    shows(page, '"id": 9007199254740993')
    submit(page, "Resend", {"To the topic": "missing"}, "Send", refusal="no such topic")
    submit(page, "Resend", {"To the topic": other}, "Send")
    (copy,) = site.client.read(other)
    assert (copy.key, copy.value, copy.headers) == (b"k", b'{"id":9007199254740993}', [(b"a", b"b")])

    press(page, "Send record")
    expect(page.get_by_label("Encode this JSON")).to_be_checked()
    fill(page, {"Value": '{"n": 8}'})
    press(page, "Send")
    expect(page.locator("tr.summary")).to_have_count(4)
    fill(page, {"Search": "value.n=8", "Show as": "hex"})
    press(page, "Search")
    values(page).to_have_text([framed(schema_id, b"\x10").hex(" ")])


def test_hostile_text_stays_text_on_the_page_and_in_downloads(site):
    topic, large = site.client.topic(), ("é" * 5000).encode()
    formulas = ['=HYPERLINK("http://x.test")', "+1", "-2", "@SUM(A1)", ' =1,"\r\n2']
    # A spreadsheet may split at semicolons or tabs, and then ignores the quotes.
    inner = {'x;=1;"-2\n=3': "x;'=1;'\"-2\n'=3", "\t=1": "'\t'=1"}
    texts = [*formulas, *inner, "\u202eevil\x1b[2J", HOSTILE]
    records = [Record(it.encode(), it.encode(), headers=[(it.encode(), it.encode())]) for it in texts]
    site.client.append(topic, batch([Record(large), Record(None), *records]))
    page = site.visit(f"topics/{topic}")
    for row in (1, 0):
        page.locator("tr.summary").nth(row).click()
    expect(page.get_by_text(HOSTILE, exact=True)).to_have_count(6)
    shows(page, r"\u202eevil\u001b[2J", "tombstone")
    expect(page.locator("main img, main script")).to_have_count(0)

    def download(name):
        with page.expect_download() as started:
            press(page, name)
        return started.value.path()

    with download("Download CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))[::-1]
    assert [row["value"] for row in rows] == [
        large.decode(),
        "",
        *(f"'{it}" for it in formulas),
        *inner.values(),
        *texts[-2:],
    ]
    assert all(row["key"][0] == row["headers"][0] == "'" for row in rows[2:-4])
    saved = [json.loads(line)["value"] for line in download("Download JSON").read_text().splitlines()]
    assert [it and b64decode(it) for it in saved] == [large, None, *(it.encode() for it in texts)]
    shows(site.visit(f"topics/{topic}/records/0/0"), large.decode())


def test_a_group_shows_its_lag_and_members_and_is_reset_after_a_preview(site):
    topic, name = site.client.topic(), fresh_name() + HOSTILE
    site.client.append(topic, batch([Record(b"v", time=now_ms() - 7_200_000)] * 10))
    group = Group(site.connect(client_id=HOSTILE), name).ready()
    member = Member(group, topic=topic).join_and_sync()
    assert member.commit(3) == Error.NONE
    page = site.visit("groups")
    expect(page.get_by_role("row", name=name)).to_contain_text("7")
    page.get_by_role("link", name=name).click()
    figure(page, "Lag in records").to_have_text("7")
    figure(page, "Lag in time").to_have_text(re.compile(r"2(\.0\d)? h"))
    expect(page.get_by_role("cell", name=HOSTILE, exact=True).last).to_be_visible()
    site.client.append(topic, batch([b"v"] * 5))
    figure(page, "Trend").to_contain_text("Up ")

    press(page, "Reset offsets")
    fill(page, {"Move to": "shift", "Number": -2})
    press(page, "Preview")
    expect(page.get_by_role("dialog")).to_contain_text("Reads 2 again")
    press(page, "Apply these offsets")
    expect(page.get_by_role("dialog")).to_contain_text("stop them first")
    assert group.offsets() == {(topic, 0): 3}
    member.leave()
    press(page, "Apply these offsets")
    figure(page, "Lag in records").to_have_text("14")
    assert group.offsets() == {(topic, 0): 1}
    submit(page, "Delete group", {}, "Delete")
    assert group.offsets() == {}


def test_a_queue_shows_its_backlog_and_is_reset(site):
    queue = Queue(site.connect).put(9)
    worker = queue.worker()
    worker.take(9)
    page = site.visit(f"groups/{queue.name}")
    figure(page, "In flight").to_have_text("9")
    worker.close()
    press(page, "Reset offsets")
    fill(page, {"Move to": "time", "Time": ""})
    fill(page, {"Move to": "latest"})
    press(page, "Preview")
    press(page, "Apply these offsets")
    figure(page, "Lag in records").to_have_text("0")
    queue.await_start(9)


def test_schemas_are_registered_compared_and_deleted(site):
    subject, page = fresh_name() + HOSTILE, site.visit("schemas")

    def schema(*fields):
        return {"Schema": avro(field("a", doc=HOSTILE), *fields, name="R")["schema"]}

    submit(page, "Register schema", {"Subject": subject} | schema(), "Register")
    figure(page, "Versions").to_have_text("1")
    submit(page, "New version", schema(field("b")), "Register", refusal="default")
    submit(page, "Change compatibility", {"Level": "NONE"}, "Save")
    submit(page, "New version", schema(field("b")), "Register")
    expect(page.locator(".diff .good")).to_contain_text(['"name": "b"'])
    expect(page.locator(".diff .bad")).to_have_count(0)
    page = site.visit(f"schemas/{quote(subject, safe='')}?version=1&against=2")
    expect(page.locator(".diff .bad")).to_contain_text(['"name": "b"'])
    submit(page, "Delete subject", {}, "Delete")
    assert subject not in site.registry.get("/subjects")


def test_users_and_acls_are_added_and_deleted(site):
    page, user = site.visit("users"), fresh_name() + "<b>"
    submit(page, "Add user", {"Name": user, "Password": "pä55"}, "Save")
    page.get_by_role("row", name=user).get_by_role("link", name="Show ACLs").click()
    if site.login:
        press(page, "Add ACLs")
        fill(page, {"Principal": user, "Name": HOSTILE, "Applies to": "prefixed"})
        page.get_by_label("read", exact=True).check()
        press(page, "Add")
        rule = f"allow User:{user} read on every topic that starts with {HOSTILE}"
        submit(page, f"Delete: {rule}", {}, "Delete")
        press(page, "Add ACLs")
        fill(page, {"Principal": user, "Resource": "subject", "Name": "a-value"})
        page.get_by_label("write", exact=True).check()
        press(page, "Add")
        submit(page, f"Delete: allow User:{user} write on subject a-value", {}, "Delete")
        expect(page.get_by_role("row", name=user)).to_have_count(0)
    else:
        shows(page, "ACLs are off")
    page.go_back()
    submit(page, f"Delete: {user}", {}, "Delete")
    assert user not in [it.user for it in site.client.call("DescribeUserScramCredentials").results]

"""The console on a cluster, with many topics, by keyboard and in the dark."""

import re

from playwright.sync_api import expect

from console.page import figure, fill, press, shows, submit, values
from harness import fresh_name
from harness.admin import Admin
from harness.bucket import FolderBucket, backup
from harness.errors import Error
from harness.records import batch
from harness.security import acl, grant
from harness.stock import SteadyProducer


def test_one_node_shows_and_reaches_the_whole_cluster_under_its_acls(cluster, visit):
    settings = {"authorizer.class.name": "StandardAuthorizer", "allow.everyone.if.no.acl.found": "true"}
    ports = {}
    cluster.form(settings=settings, prepare=lambda node: ports.update({node.id: Admin(node).port}))
    cluster.await_level()
    busy, remote, secret = cluster.topic([2]), cluster.topic([3], [2]), cluster.topic([3])
    cluster.append(secret, [b"secret"])
    grant(cluster[3].client(), acl("ANONYMOUS", "Describe", "topic", secret))
    page = visit(ports[1])
    figure(page, "Health").to_have_text("Healthy")
    with SteadyProducer(cluster.bootstrap, busy):
        shows(page, re.compile(r"produced [1-9][\d.]* (Ki)?B/s"))

    page.goto(f"{page.url}topics/{remote}")
    for partition in range(2):
        submit(page, "Send record", {"Value": f"to {partition}", "Partition": partition}, "Send")
    values(page).to_have_text(["to 1", "to 0"])
    assert cluster.read_values(remote) == [b"to 0"]
    shows(visit(ports[1], f"topics/{secret}"), "ACLs do not allow")

    cluster[3].kill()
    cluster.await_nodes(live=[1, 2], voters=[1, 2, 3])
    page.reload()
    shows(page, "have no leader, and are left out: 0")
    values(page).to_have_text(["to 1"])
    page.get_by_role("link", name="Cluster").click()
    shows(page, "Failing", re.compile("node 3 is fenced", re.IGNORECASE), "Partitions: 2 offline")
    cluster[1].kill()
    shows(page, "The broker does not answer. What you see is from before.")


def test_the_age_of_the_backup_is_shown(binary, brokers, visit, tmp_path):
    broker = brokers(**FolderBucket(binary, tmp_path / "bucket").options({}))
    port = Admin(broker).port
    backup(broker.start())
    figure(visit(port), "Last backup").to_have_text(re.compile(r"[\d.]+ m?s ago"))


def test_ten_thousand_topics_are_paged_sorted_and_filtered(open_site, visit):
    # The benchmark has a broker with that many. This is about the page.
    row = {
        "replicas": 1,
        "under_replicated": 0,
        "offline": 0,
        "internal": False,
        "offsets": 0,
        "partitions": 1,
    }
    rows = [row | {"topic": f"topic-{at}", "size_bytes": at * 7 % 10_000} for at in range(10_000)]
    page = visit(open_site.port)
    page.route("**/api/topics", lambda route: route.fulfill(json=rows))
    page.get_by_role("link", name="Topics").click()
    shows(page, "50 of 10,000 topics")
    press(page, "Sort by Size")
    expect(page.locator("tbody a").first).to_have_text("topic-2857")
    fill(page, {"Filter topics": "C-99"})
    for _ in range(2):
        press(page, "Next")
    page.reload()
    shows(page, "111 of 111 topics")
    expect(page.locator("tbody tr")).to_have_count(11)


def test_the_keyboard_alone_finds_a_record_and_the_theme_follows_the_system(open_site, visit):
    topic = open_site.client.topic(name=fresh_name())
    assert open_site.client.produce(topic, batch([b'{"a":[1]}'])).error_code == Error.NONE
    page = visit(open_site.port, "topics", color_scheme="dark")

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {target}")

    shows(page, topic)
    page.keyboard.press("/")
    page.keyboard.type(topic)
    tab_to(page.get_by_role("link", name=topic))
    tab_to(page.locator("tr.summary button"))
    shows(page, '"a": [')
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 26)")
    page.locator("#theme").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_records_that_could_not_be_listed_can_be_tried_again(open_site, visit):
    topic = open_site.client.topic()
    open_site.client.append(topic, batch([b"there"]))
    page = visit(open_site.port, "topics")
    page.route("**/records/ranges", lambda route: route.fulfill(body="not JSON"))
    page.goto(f"{page.url}/{topic}")
    expect(page.get_by_role("button", name="Try again")).to_be_visible()
    page.unroute("**/records/ranges")
    press(page, "Try again")
    values(page).to_have_text(["there"])

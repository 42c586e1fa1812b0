"""Who may see and do what in the console."""

import json

import pytest
from playwright.sync_api import expect

from console.calls import post
from console.page import press, shows, submit, values
from drop_in.host import Host
from harness.admin import Admin
from harness.groups import Group
from harness.records import Record, batch
from harness.security import acl, grant, listening, new_user

RESTRICTED = (
    "topic/create topic/alter topic/delete records/ranges records/scan record record/send record/resend "
    "group/preview group/reset group/delete registry users user/set user/delete acls acl/create acl/delete"
)


def test_a_user_sees_and_does_only_what_the_acls_allow(guarded_site, visit):
    root, credentials = guarded_site.client, new_user(guarded_site.client)
    readable, listed, hidden = (root.topic() for _ in range(3))
    for topic in (readable, listed, hidden):
        root.append(topic, batch([b"secret of " + topic.encode()]))
    group = Group(root).ready()
    group.commit(readable, 0)
    grant(
        root, acl(credentials[0], "Read", "topic", readable), acl(credentials[0], "Describe", "topic", listed)
    )
    page = visit(guarded_site.port, "topics", credentials)
    expect(page.locator("tbody a")).to_have_text(sorted([readable, listed]))
    submit(page, "Create topic", {"Name": "mine"}, "Create", refusal="ACLs do not allow")
    page.get_by_role("link", name=readable).click()
    values(page).to_have_text([f"secret of {readable}"])
    submit(page, "Send record", {"Value": "v"}, "Send", refusal="ACLs do not allow")
    submit(
        page, "Delete topic", {"Type the topic's name to confirm": readable}, "Delete", refusal="ACLs do not"
    )
    refused = [f"topics/{listed}", f"topics/{hidden}", f"topics/{listed}/records/0/0", f"groups/{group.name}"]
    for path, said in [
        *((path, "ACLs do not allow") for path in [*refused, f"topics/{readable}/settings", "users", "acls"]),
        ("groups", "no groups yet, or none that you may see"),
        ("", "Describe on the cluster"),
    ]:
        page.goto(f"http://127.0.0.1:{guarded_site.port}/#/{path}")
        shows(page, said)
        expect(page.get_by_text("secret of")).to_have_count(0)
    assert post(guarded_site.port, "topics") == 401


@pytest.mark.parametrize(
    ("host", "settings", "cause"),
    [
        ("0.0.0.0", {}, "loopback"),
        ("127.0.0.1", listening("SASL_PLAINTEXT") | {"admin.security.protocol": "PLAINTEXT"}, "must log in"),
    ],
)
def test_without_a_login_it_only_shows_an_overview_unless_all_is_open_on_loopback(
    brokers, visit, host, settings, cause
):
    broker = brokers(settings=settings)
    port = Admin(broker).port
    broker.settings["admin.listen"] = f"{host}:{port}"
    broker.start()
    assert {post(port, name) for name in RESTRICTED.split()} == {403}
    page = visit(port, "topics")
    shows(page, "no topics yet")
    expect(page.get_by_role("button", name="Create topic")).to_be_disabled()
    page.get_by_role("link", name="Users").click()
    shows(page, cause)


def test_a_controllers_console_is_no_way_around_the_brokers_login(binary, tmp_path):
    with Host(binary, tmp_path) as host:
        port = host.port(9644)
        controller = host.spawn("kafka-controller", flags=["--admin-listen", f"127.0.0.1:{port}"])
        controller.await_ready()
        assert {post(port, name) for name in RESTRICTED.split()} == {403}


def test_a_live_search_shows_what_it_found_and_says_what_it_left_out(open_site, visit):
    topic, filler = open_site.client.topic(2), batch([bytes(100_000)] * 80, "zstd")
    open_site.client.append(topic, batch([Record(b"needle", time=1000)]))
    for _ in range(30):
        open_site.client.append(topic, filler, 1)
    page = visit(open_site.port, f"topics/{topic}?search=needle&live=1")
    values(page).to_have_text(["needle"])
    shows(page, "did not search the")


def test_another_site_and_a_foreign_name_can_change_nothing(open_site, browser, visit):
    port, topic = open_site.port, open_site.client.topic()
    for headers in [
        {"Content_Type": "text/plain"},
        {"Origin": "http://evil.test"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site", "Origin": f"http://127.0.0.1:{port}"},
        {"Host": f"evil.test:{port}", "Origin": f"http://evil.test:{port}"},
    ]:
        assert post(port, "topic/delete", {"topic": topic}, **headers) == 403
    shows(visit(port, f"topics/{topic}", host="rebound.test"), "only under the name localhost")
    with browser.new_context() as context:
        page = context.new_page()
        # Any page of another origin will do.
        page.goto(f"http://127.0.0.1:{open_site.registry.port}/subjects")
        page.route("**/hostile", lambda route: route.fulfill(body="<p>", content_type="text/html"))
        page.goto(page.url.replace("subjects", "hostile"))
        with page.expect_request("**/topic/delete"):
            page.evaluate(
                """([url, body]) => Promise.allSettled(["no-cors", "cors"].map((mode) =>
                    fetch(url, { method: "POST", mode, body,
                        headers: { "Content-Type": "application/json" } })))""",
                [f"http://127.0.0.1:{port}/api/topic/delete", json.dumps({"topic": topic})],
            )
    assert post(port, "topic", {"topic": topic}) == 200
    assert [post(port, "records/scan", junk) for junk in (None, [], {"topic": 1})] == [400] * 3


def test_a_search_shows_its_progress_and_stops(open_site, visit):
    topic = open_site.client.topic()
    filler = batch([bytes(100_000)] * 80, "zstd")
    open_site.client.append(topic, batch([b"needle 1"]))
    for _ in range(30):
        open_site.client.append(topic, filler)
    open_site.client.append(topic, batch([b"needle 2"]))
    page, held = visit(open_site.port, "topics"), []
    page.route(
        "**/records/scan",
        lambda route: held.append(route) if held else route.continue_() or held.append(None),
    )
    page.goto(f"{page.url}/{topic}?search=needle")
    shows(page, "1 record, after searching")
    expect(page.get_by_role("progressbar")).to_be_visible()
    press(page, "Stop")
    expect(page.get_by_role("progressbar")).to_be_hidden()
    page.unroute_all()
    press(page, "Search further")
    values(page).to_have_text(["needle 2", "needle 1"])

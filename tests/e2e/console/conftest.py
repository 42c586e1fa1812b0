"""A browser for the tests of the console, and a console with ACLs off and on."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import TIMEOUT_SECONDS
from harness.admin import Admin
from harness.broker import Broker
from harness.registry import Registry
from harness.security import ACLS_ON, ROOT, listening, with_root
from harness.share import PROMPT_SHARES
from harness.transactions import PROMPT_TRANSACTIONS

# The tests' names lead to the broker on loopback, and nothing else resolves.
FLAGS = [
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page. No script may fail on it, and it may ask no other server for anything."""
    problems = []
    with ExitStack() as stack:

        def open_page(port, path="", credentials=None, host="127.0.0.1", **options):
            origin = f"http://{host}:{port}"
            login = credentials and dict(zip(("username", "password"), credentials, strict=True))
            page = stack.enter_context(browser.new_context(http_credentials=login, **options)).new_page()
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: problems.append(dialog.message))
            page.on("console", lambda it: "Content Security" in it.text and problems.append(it.text))
            page.on("request", lambda it: origin in it.url or problems.append(it.url))
            page.goto(f"{origin}/#/{path}")
            return page

        yield open_page
    assert problems == []


def serve(binary, directory, has_acls):
    settings = (
        PROMPT_SHARES | PROMPT_TRANSACTIONS | (ACLS_ON | listening("SASL_PLAINTEXT") if has_acls else {})
    )
    with Broker(binary, directory, settings=settings) as broker:
        login = ROOT if has_acls else None
        admin, registry = Admin(broker), Registry(broker, credentials=login)
        (with_root(broker) if has_acls else broker).start()

        def connect(**options):
            return broker.client(**options).authenticate(*login) if login else broker.client(**options)

        yield SimpleNamespace(
            admin=admin, port=admin.port, login=login, registry=registry, connect=connect, client=connect()
        )


@pytest.fixture(scope="module")
def open_site(binary, tmp_path_factory):
    yield from serve(binary, tmp_path_factory.mktemp("open"), has_acls=False)


@pytest.fixture(scope="module")
def guarded_site(binary, tmp_path_factory):
    yield from serve(binary, tmp_path_factory.mktemp("guarded"), has_acls=True)


@pytest.fixture(params=["open_site", "guarded_site"])
def site(request, visit):
    """A broker with ACLs off, or on and used by a super user."""
    chosen = request.getfixturevalue(request.param)
    chosen.visit = lambda path="", **options: visit(chosen.port, path, chosen.login, **options)
    return chosen

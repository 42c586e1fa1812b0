"""Fixtures. Tests that take `client` or `address` share a broker; `brokers` starts ones of their own."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "acceptance")

from harness.broker import PROMPT_MAINTENANCE, Broker  # noqa: E402
from harness.client import Client  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.network import INSIDE  # noqa: E402
from harness.paths import REPOSITORY  # noqa: E402
from harness.security import Authority  # noqa: E402
from harness.share import PROMPT_SHARES  # noqa: E402
from harness.transactions import PROMPT_TRANSACTIONS  # noqa: E402


def pytest_addoption(parser):
    debug_build = REPOSITORY / "target/debug/ringlane"
    parser.addoption("--binary", type=Path, default=debug_build, help="the ringlane program to test")
    parser.addoption(
        "--bootstrap",
        metavar="HOST:PORT",
        help="test this running one-node broker, such as Apache Kafka, and skip tests that need their own",
    )
    parser.addoption(
        "--acceptance-seconds",
        type=int,
        default=0,
        help="keep up the acceptance run's faults for this long, and judge memory and open files too",
    )
    parser.addoption("--io-backend", choices=["io_uring", "epoll"], help="the brokers' io.backend")
    parser.addoption("--acceptance-seed", type=int, default=1, help="decides the acceptance run's faults")


def pytest_configure(config):
    Broker.io_backend = config.getoption("--io-backend")


def pytest_collection_modifyitems(config, items):
    # The run outside the namespace waits longer, so that the one inside can report and end its nodes.
    limit_s = 1.5 * config.getoption("--acceptance-seconds") + (400 if INSIDE in os.environ else 500)
    for item in items:
        if item.name == "test_every_feature_together_under_faults":
            item.add_marker(pytest.mark.timeout(limit_s))


def pytest_runtest_setup(item):
    if item.config.getoption("--bootstrap") and item.get_closest_marker("ringlane_only"):
        pytest.skip("ringlane's own behaviour")


@pytest.fixture(scope="session")
def binary(pytestconfig):
    if pytestconfig.getoption("--bootstrap"):
        pytest.skip("needs a ringlane process of its own")
    return pytestconfig.getoption("--binary").resolve()


@pytest.fixture(scope="module")
def address(request, tmp_path_factory):
    if given := request.config.getoption("--bootstrap"):
        yield given
        return
    directory = tmp_path_factory.mktemp("shared")
    settings = PROMPT_MAINTENANCE | PROMPT_TRANSACTIONS | PROMPT_SHARES
    with Broker(request.getfixturevalue("binary"), directory, settings=settings) as broker:
        yield broker.start().address


@pytest.fixture
def client(address):
    with Client(address) as connection:
        yield connection


@pytest.fixture
def other(address):
    """A second connection to the shared broker."""
    with Client(address) as connection:
        yield connection


@pytest.fixture
def brokers(binary, tmp_path_factory):
    """Makes brokers, not yet started. Each that still runs at the end must stop cleanly."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Broker(binary, tmp_path_factory.mktemp("broker"), **options)
        )


@pytest.fixture
def broker(brokers):
    """A running broker of the test's own, at default settings."""
    return brokers().start()


@pytest.fixture
def cluster(binary, tmp_path_factory):
    """A cluster without nodes, as yet."""
    with Cluster(binary, tmp_path_factory.mktemp("cluster")) as empty:
        yield empty


@pytest.fixture
def trio(cluster):
    """Three running voters, at default settings."""
    return cluster.form()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))

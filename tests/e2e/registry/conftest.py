"""The tests here share one broker, so each keeps to subjects of its own and leaves the global settings."""

import pytest

from harness import fresh_name
from harness.broker import Broker
from harness.commands import Commands
from harness.groups import PROMPT_GROUPS
from harness.registry import Registry


@pytest.fixture(scope="package")
def registry(binary, tmp_path_factory):
    with Broker(binary, tmp_path_factory.mktemp("registry"), settings=PROMPT_GROUPS) as broker:
        shared = Registry(broker)
        broker.start()
        yield shared


@pytest.fixture(scope="package")
def address(registry):
    return registry.broker.address


@pytest.fixture
def commands(binary, address):
    return Commands(binary, address)


@pytest.fixture
def subject():
    return fresh_name()


@pytest.fixture
def own(brokers):
    """The registry of a running broker of the test's own."""
    registry = Registry(brokers(settings=PROMPT_GROUPS))
    registry.broker.start()
    return registry

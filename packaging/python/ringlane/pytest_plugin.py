"""The fixture `ringlane_broker`. pytest finds it by itself once this package is installed."""

from collections.abc import Iterator

import pytest

from ringlane.broker import Broker


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ringlane(settings): a dict of settings for the test's ringlane_broker"
    )


@pytest.fixture
def ringlane_broker(request: pytest.FixtureRequest) -> Iterator[Broker]:
    """A running broker that has no topics, for this test alone."""
    marker = request.node.get_closest_marker("ringlane")
    with Broker(marker.args[0] if marker else None) as broker:
        yield broker
        # pytest shows this only for a test that has failed.
        print(broker.log)

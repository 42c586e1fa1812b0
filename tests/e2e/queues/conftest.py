from contextlib import ExitStack

import pytest

from harness.client import Client
from harness.share import Queue


@pytest.fixture
def queues(address):
    """Makes queues on the shared broker."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: Queue(
            lambda: stack.enter_context(Client(address)), *arguments, **options
        )

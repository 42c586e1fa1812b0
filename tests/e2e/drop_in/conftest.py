import pytest

from drop_in.host import Host


@pytest.fixture
def host(binary, tmp_path):
    with Host(binary, tmp_path) as made:
        yield made

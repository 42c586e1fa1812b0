import pytest

from harness.bucket import S3Bucket, minio
from harness.gateway import Gateway


@pytest.fixture(scope="session")
def s3(binary, tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(binary, s3):
    return S3Bucket(binary, s3)


@pytest.fixture
def gateway(bucket):
    """Brokers that are made after this reach `bucket` through it."""
    with Gateway(bucket.server.address) as running:
        bucket.reach_by(running.address)
        yield running

"""What the broker advertises, and what it does with frames that it cannot serve."""

import io
import struct

import pytest

from harness import until
from harness.client import Client, produce_request
from harness.errors import Error
from harness.formats import run
from harness.records import batch
from harness.schema import message

FEATURE = "ringlane.version"
LOWEST_VERSIONS = {
    "Produce": 0,
    "Fetch": 4,
    "ListOffsets": 1,
    "Metadata": 0,
    "FindCoordinator": 0,
    "InitProducerId": 0,
    "JoinGroup": 0,
    "SyncGroup": 0,
    "Heartbeat": 0,
    "LeaveGroup": 0,
    "OffsetFetch": 1,
    "OffsetCommit": 2,
}


def framed(body):
    return struct.pack(">i", len(body)) + body


@pytest.mark.parametrize(("api", "version"), LOWEST_VERSIONS.items())
def test_old_versions_that_unlock_librdkafka_features_are_advertised(client, api, version):
    ranges = {a.api_key: range(a.min_version, a.max_version + 1) for a in client.call("ApiVersions").api_keys}
    assert version in ranges[message(api + "Request", version).key]


def test_api_versions_from_the_future_is_refused_in_the_oldest_layout(client):
    client.socket.sendall(framed(struct.pack(">hhih", 18, 99, 7, -1) + b"\0\x02x\x021\0"))
    stream = io.BytesIO(client.receive_frame())
    assert stream.read(4) == struct.pack(">i", 7)
    response = message("ApiVersionsResponse", 0).decode(stream)
    assert response.error_code == Error.UNSUPPORTED_VERSION
    assert 18 in [api.api_key for api in response.api_keys]
    assert client.is_served()


@pytest.mark.ringlane_only
@pytest.mark.parametrize("version", [0, 1, 2])
def test_produce_before_version_3_closes_the_connection(client, other, version):
    topic = client.topic()
    other.send("Produce", produce_request(topic, {0: batch([b"old"])}), version)
    assert other.is_closed_without_response()
    assert client.end_offset(topic) == 0


def test_the_log_names_a_client_that_is_too_old_and_the_versions_that_it_needs(broker):
    with Client(broker.address, client_id="old\napp") as old:
        old.send("Produce", produce_request("t", {0: batch([b"old"])}), 2)
        assert old.is_closed_without_response()
    line = r'Produce v2 is not supported: the client "old\napp" needs v3 to v13'
    until(lambda: line in broker.log, "the log line")


BAD_FRAMES = {
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "negative-size": struct.pack(">i", -5),
    "empty-frame": framed(b""),
    "two-byte-frame": framed(b"\0\3"),
    "unknown-api": framed(struct.pack(">hhih", 999, 0, 1, -1)),
    "unknown-version": framed(struct.pack(">hhihb", 3, 99, 1, -1, 0)),
    "client-id-beyond-the-frame": framed(struct.pack(">hhih", 3, 1, 1, 500)),
    "array-count-beyond-the-frame": framed(struct.pack(">hhihi", 3, 1, 1, -1, 2**31 - 1)),
    "compact-count-beyond-the-frame": framed(struct.pack(">hhihb", 3, 9, 1, -1, 0) + b"\xff\xff\xff\xff\x07"),
    "nested-count-beyond-the-frame": framed(
        struct.pack(">hhih iih1s i", 2, 1, 1, -1, -1, 1, 1, b"t", 2**31 - 1)
    ),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_bad_frame_closes_only_its_connection(client, other, name):
    other.socket.sendall(BAD_FRAMES[name])
    assert other.is_closed_without_response()
    assert client.is_served()


def test_request_sent_a_byte_at_a_time_is_served(client):
    topic = client.topic()
    for byte in client.frame("Produce", produce_request(topic, {0: batch([b"slow"])})):
        client.socket.sendall(bytes([byte]))
    client.receive()
    assert client.read_values(topic) == [b"slow"]


def test_the_feature_level_and_the_nodes_range_are_shown(broker):
    client = {"client_software_name": "test", "client_software_version": "1"}
    response = broker.client().call("ApiVersions", client, version=3)
    assert [(it.name, it.min_version, it.max_version) for it in response.supported_features] == [
        (FEATURE, 1, 2)
    ]
    assert (FEATURE, 2) in [(it.name, it.max_version_level) for it in response.finalized_features]
    assert (
        "feature level 2\n" in run(broker.binary, "cluster", "status", "--bootstrap", broker.address).stdout
    )

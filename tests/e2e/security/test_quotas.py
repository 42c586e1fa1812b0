"""Quotas, and limits on connections."""

from contextlib import closing, suppress

import pytest

from harness import fresh_name, until
from harness.admin import Admin
from harness.client import BROKER, DELETE, SET, fetch_request, fetched, produce_request, produced
from harness.errors import Error
from harness.json_client import JsonClient
from harness.records import batch
from harness.security import ROOT, listening, new_user, with_root

PRODUCE, FETCH = "producer_byte_rate", "consumer_byte_rate"
EXACT, DEFAULT, ANY = range(3)
# At one byte a second this takes longer than any test may.
LARGE = batch([bytes(100_000)])


def alter(client, entity, key, rate, version=None, **fields):
    """`entity` maps kinds to names, with None for the default. No rate removes the quota."""
    names = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    entry = {"entity": names, "ops": [{"key": key, "value": rate or 0, "remove": rate is None}]}
    return client.call("AlterClientQuotas", {"entries": [entry], **fields}, version).entries[0].error_code


def write(client, topic, records=LARGE):
    response = client.call("Produce", produce_request(topic, {0: records}))
    assert produced(response)[0].error_code == Error.NONE
    return response.throttle_time_ms


@pytest.mark.parametrize("version", [0, 1])
def test_quotas_are_set_found_and_removed_at_each_version(client, version):
    user = fresh_name()
    entities = [{"user": user}, {"user": user, "client-id": "c"}, {"user": user, "client-id": None}]

    def found(*components, strict=False):
        wanted = [
            {"entity_type": kind, "match_type": how, "match": name}
            for kind, how, name in [("user", EXACT, user), *components]
        ]
        entries = client.call(
            "DescribeClientQuotas", {"components": wanted, "strict": strict}, version
        ).entries
        return {
            it.values[0].value: {each.entity_type: each.entity_name for each in it.entity} for it in entries
        }

    assert [alter(client, entity, FETCH, rate, version) for rate, entity in enumerate(entities, 1)] == [0] * 3
    assert alter(client, entities[0], FETCH, 9, version, validate_only=True) == Error.NONE
    assert found() == dict(enumerate(entities, 1))
    assert list(found(strict=True)) == [1]
    assert [sorted(found(("client-id", *how))) for how in [(EXACT, "c"), (DEFAULT, None), (ANY, None)]] == [
        [2],
        [3],
        [2, 3],
    ]
    for entity, key, rate in [
        ({}, FETCH, 1),
        ({"who": "x"}, FETCH, 1),
        (entities[0], "rate", 1),
        (entities[0], FETCH, -1),
    ]:
        assert alter(client, entity, key, rate, version) == Error.INVALID_REQUEST
    assert [alter(client, entity, FETCH, None, version) for entity in entities] == [0] * 3
    assert found() == {}


def test_a_producer_over_its_quota_is_told_to_pause_and_not_heard_until_the_quota_goes(brokers):
    broker = brokers(settings=listening("SASL_PLAINTEXT") | {"json.listen": "127.0.0.1:0"})
    admin = Admin(broker, credentials=ROOT)
    root = with_root(broker).start().client().authenticate(*ROOT)
    topic, credentials = root.topic(), new_user(root)
    assert alter(root, {"user": credentials[0]}, PRODUCE, 1) == Error.NONE
    # They land on both shards, and share one debt.
    greedy, twin = (broker.client(client_id=name).authenticate(*credentials) for name in "ab")
    assert write(greedy, topic) == 600_000
    assert write(twin, topic, batch([b""])) == 600_000
    greedy.send("Produce", produce_request(topic, {0: LARGE}))
    with closing(JsonClient(broker)) as json_client:
        json_client.ok("authenticate", username=credentials[0], password=credentials[1])
        json_client.ok("produce", topic=topic, partition=0, records=[{}])
        json_client.send("produce", topic=topic, partition=0, records=[{}])
        assert [write(root, topic) for _ in range(5)] == [0] * 5
        assert root.end_offset(topic) == 8
        assert admin.total("throttled_requests_total") == 3
        assert alter(root, {"user": credentials[0]}, PRODUCE, None) == Error.NONE
        assert greedy.receive().throttle_time_ms == 0
        assert json_client.receive()["ok"]


def test_a_consumer_in_debt_gets_nothing_on_a_new_connection_either_and_holds_up_no_stop(broker):
    client = broker.client()
    topic = client.topic()
    assert [write(client, topic), write(client, topic)] == [0, 0]
    assert alter(client, {"client-id": None}, FETCH, 100) == Error.NONE

    def read(client_id):
        reader = broker.client(client_id=client_id)
        response = reader.call("Fetch", fetch_request(topic, [(0, 0)]))
        reader.send("ApiVersions")
        return sum(len(it.records) for it in fetched(response)), response.throttle_time_ms

    assert [read("a"), read("a"), read("b")] == [(len(LARGE), 600_000), (0, 600_000), (len(LARGE), 600_000)]
    broker.stop()


def test_a_json_fetch_in_debt_waits_for_its_records_and_holds_up_no_stop(brokers):
    broker = brokers(settings={"json.listen": "127.0.0.1:0"})
    admin = Admin(broker)
    client = broker.start().client()
    wanted = {"topic": client.topic(), "partition": 0, "offset": 0}
    write(client, wanted["topic"])

    def fetch_in_debt(json_client):
        assert alter(client, {"client-id": "json"}, FETCH, 1) == Error.NONE
        before = admin.total("throttled_requests_total")
        with closing(JsonClient(broker)) as other:
            other.send("fetch", **wanted)
            until(lambda: admin.total("throttled_requests_total") == before + 1, "the debt")
        json_client.send("fetch", **wanted)
        until(lambda: admin.total("throttled_requests_total") == before + 2, "the pause")

    with closing(JsonClient(broker)) as json_client:
        fetch_in_debt(json_client)
        assert alter(client, {"client-id": "json"}, FETCH, None) == Error.NONE
        assert len(json_client.receive()["records"]) == 1
    with closing(JsonClient(broker)) as json_client:
        fetch_in_debt(json_client)
        broker.stop()
        assert json_client.receive()["error"] == "THROTTLING_QUOTA_EXCEEDED"


def is_taken(broker, source):
    client = broker.client(source=source)
    with suppress(ConnectionError):
        return client.is_served() and client
    return None


def test_connections_are_limited_by_address_and_in_all_and_the_limits_are_dynamic(brokers):
    broker = brokers(
        settings={"max.connections.per.ip": 2, "max.connections.per.ip.overrides": "127.0.0.3:0"}
    )
    admin = Admin(broker)
    operator = broker.start().client()
    first, second, third = (is_taken(broker, "127.0.0.2") for _ in range(3))
    assert [bool(it) for it in (first, second, third, is_taken(broker, "127.0.0.3"))] == [
        True,
        True,
        False,
        False,
    ]
    assert admin.total("connections_refused_total") == 2
    until(lambda: "max.connections.per.ip allows only 2" in broker.log, "the log")
    first.socket.close()
    until(lambda: is_taken(broker, "127.0.0.2"), "a place to be free")

    assert operator.edit_configs("", [(SET, "max.connections", "3")], BROKER).error_code == Error.NONE
    assert not is_taken(broker, "127.0.0.4")
    assert admin.total("connections") == 3
    assert operator.edit_configs("", [(DELETE, "max.connections", None)], BROKER).error_code == Error.NONE
    assert is_taken(broker, "127.0.0.4")


def test_removing_a_quota_that_is_not_set_succeeds(broker):
    ops = [{"key": PRODUCE, "value": 5000, "remove": False}]
    ops += [
        {"key": key, "value": 0, "remove": True}
        for key in (FETCH, "request_percentage", "controller_mutation_rate")
    ]
    entry, client = {"entity": [{"entity_type": "user", "entity_name": "ada"}], "ops": ops}, broker.client()
    assert client.call("AlterClientQuotas", {"entries": [entry]}).entries[0].error_code == Error.NONE
    assert [(it.key, it.value) for it in client.call("DescribeClientQuotas").entries[0].values] == [
        (PRODUCE, 5000)
    ]
    assert alter(client, {"ip": "10.0.0.1"}, "connection_creation_rate", None) == Error.NONE


def set_quota(client, entity, key, rate):
    until(lambda: alter(client, entity, key, rate) == Error.NONE, "the feature level")


def test_fractions_and_addresses_are_described_as_they_were_set_and_survive_a_restart(broker):
    client = broker.client()
    wanted = [
        ({"client-id": "c"}, "controller_mutation_rate", 0.1),
        ({"user": None}, "request_percentage", 12.5),
        ({"ip": None}, "connection_creation_rate", 1000),
        ({"ip": "10.0.0.1"}, "connection_creation_rate", 5),
    ]
    for quota in wanted:
        set_quota(client, *quota)
    for entity, key, rate in [
        ({"ip": "host"}, "connection_creation_rate", 1),
        ({"ip": None}, "connection_creation_rate", 0.5),
        ({"ip": None}, PRODUCE, 1),
        ({"ip": None, "user": None}, "connection_creation_rate", 1),
        ({"user": None}, "connection_creation_rate", 1),
        ({"user": None}, "request_percentage", float("nan")),
    ]:
        assert alter(client, entity, key, rate) == Error.INVALID_REQUEST
    entries = broker.restart("kill").call("DescribeClientQuotas").entries
    assert [
        ({each.entity_type: each.entity_name for each in it.entity}, it.values[0].key, it.values[0].value)
        for it in entries
    ] == wanted


def test_any_request_counts_towards_the_quota_on_request_time(broker):
    operator, greedy = broker.client(), broker.client(client_id="greedy")
    # One nanosecond a second.
    set_quota(operator, {"client-id": "greedy"}, "request_percentage", 1e-7)
    assert greedy.call("ListGroups").throttle_time_ms == 0
    for api in ("Metadata", "InitProducerId"):
        until(lambda api=api: 0 < greedy.call(api).throttle_time_ms <= 1000, "a pause of at most a second")
    assert operator.call("Metadata").throttle_time_ms == 0
    set_quota(operator, {"client-id": "greedy"}, "request_percentage", None)
    assert greedy.call("Metadata").throttle_time_ms == 0


def test_topic_changes_over_the_quota_are_refused_or_for_old_clients_paused(broker):
    def greedy():
        return broker.client(client_id="greedy")

    operator, topic = broker.client(), fresh_name()
    set_quota(operator, {"client-id": "greedy"}, "controller_mutation_rate", 0.001)
    assert greedy().create(topic, 5, validate_only=True).error_code == Error.NONE
    assert greedy().create(topic, 2).error_code == Error.NONE
    refused = [greedy().create(fresh_name()), greedy().grow(topic, 3), greedy().delete(topic)]
    assert [it.error_code for it in refused] == [Error.THROTTLING_QUOTA_EXCEEDED] * 3
    assert len(operator.describe(topic).partitions) == 2
    response = greedy().call("DeleteTopics", {"topic_names": [topic]}, 4)
    assert (response.responses[0].error_code, response.throttle_time_ms) == (Error.NONE, 600_000)


def test_an_address_over_its_connection_rate_is_refused_and_others_are_not(broker):
    set_quota(broker.client(), {"ip": "127.0.0.2"}, "connection_creation_rate", 1)
    assert is_taken(broker, "127.0.0.2")
    until(lambda: not is_taken(broker, "127.0.0.2"), "a refusal")
    assert all(is_taken(broker, "127.0.0.3") for _ in range(5))
    until(lambda: is_taken(broker, "127.0.0.2"), "the next second")
    until(lambda: "connection_creation_rate allows only 1" in broker.log, "the log")

"""The registry on three nodes."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

from harness import until
from harness.errors import Error
from harness.records import batch
from harness.registry import SCHEMAS, Registry, avro, field, framed

GONE = (ConnectionError, http.client.HTTPException)


@pytest.fixture
def cluster(cluster):
    """One node must stop cleanly. The last of three to stop would wait seconds for a controller."""
    yield cluster
    for index, node in enumerate(cluster.running()):
        node.kill() if index else node.stop()


class Registrars:
    """Each worker registers through one node, and looks every answer up on all nodes at once."""

    def __init__(self, registries):
        self.registries, self.stopping, self.doomed = registries, Event(), None
        # The subject, the version, the id and the text of each registration that was answered.
        self.answered = []

    def request(self, registry, *request):
        """The JSON of the response, or None if the loss of the doomed node is to blame for a failure."""
        try:
            response = registry.request(*request)
        except GONE:
            assert registry.broker is self.doomed
            return None
        assert response.status == 200 or (response.status >= 500 and self.doomed), response.text
        return None if response.code else json.loads(response.text)

    def work(self, registry, worker):
        for number in count():
            # All compete for the versions of one subject, and for the id of one schema.
            for subject, name in [("shared", f"w{worker}_{number}"), (f"own-{worker}", f"all_{number}")]:
                if self.stopping.is_set() or (registry.broker is self.doomed and not registry.broker.process):
                    return
                schema = avro(field(name, default=0), name="R")
                if added := self.request(registry, "POST", f"/subjects/{subject}/versions", schema):
                    self.answered.append((subject, added["version"], added["id"], schema["schema"]))
                    for each in self.registries:
                        found = self.request(each, "GET", f"/schemas/ids/{added['id']}")
                        assert found is None or found["schema"] == schema["schema"]

    def await_answers(self, runs, more):
        wanted = len(self.answered) + more

        def has_enough():
            for run in runs:
                if run.done():
                    run.result()
            return len(self.answered) >= wanted

        until(has_enough, f"{more} more registrations")


def test_no_id_is_given_twice_and_no_answer_is_lost_when_the_leader_is_killed(cluster):
    registries = []
    cluster.form(prepare=lambda node: registries.append(Registry(node))).await_level()
    registrars = Registrars(registries)
    with ThreadPoolExecutor(6) as pool:
        try:
            # The first requests also race to create the topic.
            runs = [pool.submit(registrars.work, each, n) for n, each in enumerate(registries * 2)]
            registrars.await_answers(runs, 40)
            assert len(cluster.partitions(SCHEMAS)[0].replica_nodes) == 3
            registrars.doomed = cluster.leader(SCHEMAS)
            registrars.doomed.kill()
            registrars.await_answers(runs, 40)
        finally:
            registrars.stopping.set()
    for run in runs:
        run.result()

    registrars.doomed.start()
    views = [
        {(it["subject"], it["version"], it["id"], it["schema"]) for it in registry.get("/schemas")}
        for registry in registries
    ]
    assert views[0] == views[1] == views[2] >= set(registrars.answered)
    # The log also has what a later record would hide.
    logged = [json.loads(value) for value in cluster.read_values(SCHEMAS)]
    assert len(logged) == len(views[0])
    pairs = {(it["id"], it["schema"]) for it in logged}
    assert len(pairs) == len({schema_id for schema_id, _ in pairs}) == len({text for _, text in pairs})


def test_nodes_without_a_listener_check_records_and_hold_the_schemas(cluster):
    registries = []
    cluster.form(prepare=lambda node: node.id == 1 and registries.append(Registry(node))).await_level()
    cluster.topic([2, 3, 1], name=SCHEMAS, configs={"cleanup.policy": "compact"})
    topic = cluster.topic([3], configs={"confluent.value.schema.validation": "true"})
    client, (registry,) = cluster.leader(topic).client(), registries
    assert client.produce(topic, batch([framed(1)])).error_code == Error.INVALID_RECORD
    assert registry.register(f"{topic}-value", avro()) == 1
    assert client.append(topic, batch([framed(1)])) == 0

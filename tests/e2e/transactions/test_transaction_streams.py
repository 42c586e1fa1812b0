"""A stateful Quix Streams application counts exactly, though it and the broker are killed."""

import signal
import subprocess
from collections import Counter, defaultdict
from contextlib import contextmanager

from harness import pause, until
from harness.groups import Group
from harness.paths import E2E, TARGET
from harness.records import Record, batch
from harness.transactions import PROMPT_TRANSACTIONS, read_committed, stable_offset

# Where scripts/tools.sh installs it. It needs an older confluent-kafka than the other tests.
PYTHON = TARGET / "quix/bin/python"
WORDS = [[b"ash", b"birch", b"ash"], [b"cedar", b"elm"]]


def test_counts_are_exact_after_kills(brokers, tmp_path):
    broker = brokers(settings=PROMPT_TRANSACTIONS).start()
    client = broker.client()
    words, counts, group, sent = client.topic(len(WORDS)), client.topic(), Group(client).ready(), Counter()

    @contextmanager
    def running(state_dir):
        command = [PYTHON, "-I", E2E / "quix/count_words.py", broker.address, group.name, words, counts]
        # Quix Streams would turn to its cloud if it found its variables.
        with subprocess.Popen([*command, tmp_path / state_dir], env={}, cwd=tmp_path) as application:
            try:
                yield application
            finally:
                application.kill()

    def consumed(application):
        assert application.poll() is None, "the application failed"
        return sum(group.offsets().values())

    def feed():
        for partition, keys in enumerate(WORDS):
            client.append(words, batch([Record(b"", key) for key in keys]), partition)
            sent.update(keys)

    def stop_in_a_transaction(application):
        """Suspends the application after it has committed something, and while it has uncommitted output."""
        before = sent.total()

        def is_caught():
            feed()
            if consumed(application) <= before:
                return False
            pause(application)
            is_open = client.call("ListTransactions", {"state_filters": ["Ongoing"]}).transaction_states
            if is_open and stable_offset(client, counts) < client.end_offset(counts):
                return True
            application.send_signal(signal.SIGCONT)
            return False

        until(is_caught, "an open transaction")

    with running("state") as application:
        stop_in_a_transaction(application)
    with running("state") as application:
        stop_in_a_transaction(application)
    client = group.client = broker.restart("kill")
    client.await_leaders(words, len(WORDS))
    feed()
    # Without its local state, it has only its changelog topic to go by.
    with running("empty") as application:
        until(lambda: consumed(application) == sent.total(), "the last commit")
    until(lambda: stable_offset(client, counts) == client.end_offset(counts), "the last marker")

    totals = defaultdict(list)
    for message in read_committed(broker.address, counts):
        totals[message.key()].append(int(message.value()))
    assert totals == {word: list(range(1, count + 1)) for word, count in sent.items()}
    assert client.fetch(counts, 0, isolation_level=1).aborted_transactions

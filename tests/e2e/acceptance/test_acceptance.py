"""Every feature at once, under faults."""

from contextlib import nullcontext

import pytest

from acceptance import evidence, plant, resources
from acceptance.checker import check, judge
from acceptance.facts import Facts
from acceptance.faults import Plan
from acceptance.findings import Kind, describe
from acceptance.history import History, events
from acceptance.run import Run
from acceptance.stage import Stage
from acceptance.topics import ORDERS
from harness.network import Network, rerun_in_own_network


def test_every_feature_together_under_faults(request, binary, authority, tmp_path, capfd):
    seconds, seed = (request.config.getoption(f"--acceptance-{name}") for name in ("seconds", "seed"))
    # The long form reports as it goes, and the short form only if it fails.
    aloud = capfd.disabled if seconds else nullcontext
    with aloud():
        options = [f"--acceptance-seconds={seconds}", f"--acceptance-seed={seed}"]
        if rerun_in_own_network(request, binary, tmp_path, options):
            return

    def say(text):
        with aloud():
            print(text, flush=True)

    plan, path = Plan(seed), tmp_path / "history.jsonl"
    say(f"\n--acceptance-seed={seed}; the history and the nodes' logs are in {tmp_path}")
    with Network() as network, Stage(binary, tmp_path) as stage, History(path) as history:
        stage.open(network.place, authority, plan.shards)
        Run(stage, network, history, plan, seed, say).perform(seconds)

    facts = Facts(events(path))
    counts, samples = evidence.counts(facts), facts.others["sample"]
    say(
        "\n".join(f"{count:>9} {what}" for what, count in (counts | evidence.counts_of_chance(facts)).items())
    )
    say(f"the nodes used {' and '.join(sorted(stage.io_backends))}")
    if seconds:
        say(resources.table(samples, plan.survivor))

    if findings := judge(facts):
        pytest.fail(describe(findings))
    assert stage.logged_errors() == []
    assert len(stage.io_backends) == 1
    assert request.config.getoption("--io-backend") in {None, *stage.io_backends}
    assert [what for what, count in counts.items() if not count] == []

    victim = facts.logs[ORDERS, 0][len(facts.logs[ORDERS, 0]) // 2]
    # An hour's facts take much memory, and each check below builds its own.
    del facts
    for spoil, kind in [(plant.loss, Kind.LOST), (plant.duplicate, Kind.REPEATED)]:
        findings = check(spoil(events(path), victim))
        assert {finding.kind for finding in findings} == {kind}
        assert all(victim.id in finding.detail for finding in findings)
    if seconds:
        assert resources.growth(samples, plan.survivor) == []

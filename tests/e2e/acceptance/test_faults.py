"""The plan of the faults."""

from acceptance.faults import KINDS, Plan


def test_a_seed_decides_the_faults_and_each_round_has_every_kind():
    for seed in range(20):
        plan, twin = Plan(seed), Plan(seed)
        shards, faults = dict(plan.shards), plan.next_round()
        assert faults == twin.next_round()
        assert sorted(fault.kind for fault in faults) == sorted(KINDS)
        for fault in faults:
            for node, count in zip(fault.victims, fault.shards, strict=False):
                assert node != plan.survivor
                assert count != shards[node]
                shards[node] = count

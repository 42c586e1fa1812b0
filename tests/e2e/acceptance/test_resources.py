"""The long form finds leaks."""

import pytest

from acceptance import resources


@pytest.mark.parametrize("measure", ["resident_mib", "open_files"])
def test_steady_growth_is_found_and_warming_up_and_spikes_are_not(measure):
    def growth(value_at):
        flat = {"node": 1, "resident_mib": 50, "open_files": 50}
        return resources.growth([flat | {"at": at, measure: value_at(at)} for at in range(1800)], 1)

    assert growth(lambda at: min(at, 50) + (40 if at % 10 == 0 else 0)) == []
    (complaint,) = growth(lambda at: 50 + at / 150)
    assert measure in complaint

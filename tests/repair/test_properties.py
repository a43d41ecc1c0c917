"""A quick, seeded run of the properties. `python -m tests.stress.fuzz` runs them at length."""

from random import Random

import pytest

from tests.support.properties import PROPERTIES
from tests.support.render import RENDER

ROUNDS = 12


@pytest.mark.parametrize("name", PROPERTIES)
def test_every_family_keeps(name):
    check = PROPERTIES[name]
    rounds = [(family, f"{family} {seed}") for family in RENDER for seed in range(ROUNDS)]
    repairs = sum(1 for family, seed in rounds if check(Random(seed), family))
    assert repairs > len(rounds) / 5, "leaving everything alone would pass too"

"""The benchmark calls the package's inner parts, so a change to them can break it unseen."""

import pytest

from benchmarks.scaling import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_gives_a_result(name):
    assert WORKLOADS[name](1)()

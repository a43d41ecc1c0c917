import pytest

from tests.agents.workspace import Workspace, closed_gate


@pytest.fixture
def workspace(tmp_path):
    with closed_gate() as gate:
        yield Workspace(tmp_path, gate)

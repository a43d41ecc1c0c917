import pytest

from tests.fit.strict import StrictServer


@pytest.fixture
def server(upstream):
    return StrictServer(upstream)

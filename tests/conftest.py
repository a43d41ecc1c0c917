import os
import sys
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from tests.support.upstream import HOST, Upstream
from tests.support.wire import WIRES
from toolmend.proxy.background import running
from toolmend.proxy.settings import Settings

os.environ["LISTEN_HOST"] = HOST
os.environ["XDG_CONFIG_HOME"] = os.devnull  # so that no developer's settings file is read

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=WIRES, ids=lambda wire: wire.name)
def wire(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def proxy(upstream):
    """Starts a proxy in front of `upstream` with the given settings, and returns its port."""
    with ExitStack() as stack:

        def start(**given):
            base = {"upstream": upstream.url, "host": HOST, "port": 0, "shutdown_timeout": 0}
            return stack.enter_context(running(Settings(**base | given)))

        yield start


def pytest_collection_modifyitems(items):
    """Tracing more than doubles the time of these, and the example tests reach the same lines."""
    for item in items:
        if getattr(item.obj, "is_hypothesis_test", False) or item.get_closest_marker("bulk"):
            item.runtest = partial(untraced, item.runtest)


def untraced(run):
    """pytest-cov's own `no_cover` restarts coverage, which takes longer than most of the tests."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        run()
    finally:
        sys.settrace(tracer)

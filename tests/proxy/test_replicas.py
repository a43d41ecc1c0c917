"""The documented nginx configuration, with two real replicas."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.process import proxy_process, started
from tests.support.samples import LEAK, REQUEST, cut
from tests.support.upstream import HOST, PATIENCE, ask, eventually, free_port, metrics_of
from tests.support.wire import Chat

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
SITE = Path(__file__).parents[2] / "deploy" / "nginx.conf"
TEMPORARY = "".join(
    f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)


def slow_leak(exchange):
    exchange.begin()
    for event in [*Chat.stream(cut(LEAK.replace("Oban", exchange.received.json["user"]), 9)), b""]:
        time.sleep(0.01)
        exchange.events(event)


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_no_stream_is_lost_when_one_replica_stops_under_load(upstream, tmp_path):
    upstream.scripts = [slow_leak]
    port = free_port()

    def call(number):
        reply = ask(port, REQUEST | {"user": f"port {number}"}, stream=True)
        return Chat.read_stream(reply.read()).calls

    with proxy_process(upstream.url) as one, proxy_process(upstream.url) as two:
        site = SITE.read_text()
        for documented, actual in ((8091, port), (8092, one.port), (8093, two.port)):
            site = site.replace(f"{HOST}:{documented};", f"{HOST}:{actual};")
        config = tmp_path / "nginx.conf"
        config.write_text(
            f"daemon off; pid pid; events {{}} http {{ access_log off; {TEMPORARY} {site} }}"
        )
        command = [NGINX, "-e", "stderr", "-p", str(tmp_path), "-c", str(config)]
        with started(command, port), ThreadPoolExecutor(20) as pool:
            results = pool.map(call, range(240))
            eventually(lambda: len(upstream.requests) > 60 and metrics_of(one.port)["open_streams"])
            one.send_signal(signal.SIGTERM)
            assert list(results) == [[("tide", {"port": f"port {n}"})] for n in range(240)]
        assert one.wait(PATIENCE) == 0 and "cut-short" not in one.log()
        assert 0 < one.log().count(" repair ") < two.log().count(" repair ")

"""The documented nginx configuration keeps each conversation on its replica."""

import pytest

from tests.proxy.test_replicas import NGINX, SITE, TEMPORARY
from tests.responses.servers import CHAT_ONLY, ResponsesServer, turn
from tests.support.process import started
from tests.support.upstream import HOST, free_port, metrics_of, send


@pytest.mark.skipif(not NGINX, reason="needs nginx")
def test_chains_stay_on_one_replica(upstream, proxy, tmp_path):
    ResponsesServer(upstream, CHAT_ONLY)
    ports = {8091: free_port(), 8092: proxy(via_chat=True), 8093: proxy(via_chat=True)}
    site = SITE.read_text()
    for documented, actual in ports.items():
        site = site.replace(f"{HOST}:{documented};", f"{HOST}:{actual};")
    config = tmp_path / "nginx.conf"
    config.write_text(
        f"daemon off; pid pid; events {{}} http {{ access_log off; {TEMPORARY} {site} }}"
    )
    with started([NGINX, "-e", "stderr", "-p", str(tmp_path), "-c", str(config)], ports[8091]):
        for number in range(30):
            key = {"Authorization": f"Bearer {number}"}
            last = turn(ports[8091], "Two", turn(ports[8091], "One", None, key), key)
            assert send(ports[8091], "GET", f"/v1/responses/{last['id']}", None, key).status == 200
    assert all(metrics_of(ports[n])['requests_total{api="responses"}'] for n in (8092, 8093))

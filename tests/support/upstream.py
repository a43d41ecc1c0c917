"""A scripted server and a bare client, both on raw loopback sockets."""

import contextlib
import http.client
import json
import socket
import socketserver
import threading
import time
from dataclasses import dataclass

from tests.support.samples import REQUEST, cut
from tests.support.wire import Chat, Ollama, encode

HOST = "127.0.0.1"
PATIENCE = 10  # seconds; reached only when a test is about to fail


@dataclass
class Received:
    method: str
    target: str
    headers: list
    body: bytes = b""

    def header(self, name):
        return [value for key, value in self.headers if key.lower() == name]

    @property
    def json(self):
        return json.loads(self.body)


class Exchange(socketserver.StreamRequestHandler):
    """What a script is given: the request, and the means to answer it."""

    disable_nagle_algorithm = True
    timeout = 60

    def handle(self):
        with contextlib.suppress(OSError, ValueError):
            while line := self.rfile.readline():
                method, target, _ = line.decode("latin-1").split(" ")
                lines = iter(lambda: self.rfile.readline().rstrip(b"\r\n").decode("latin-1"), "")
                headers = [tuple(map(str.strip, text.split(":", 1))) for text in lines]
                self.received = Received(method, target, headers)
                self.server.requests.append(self.received)
                for part in self._body():
                    self.received.body += part
                scripts = self.server.scripts
                (scripts.pop(0) if len(scripts) > 1 else scripts[0])(self)

    def _body(self):
        if self.received.header("transfer-encoding"):
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            yield self.rfile.read(int(next(iter(self.received.header("content-length")), 0)))

    def send(self, data):
        self.wfile.write(data)

    def head(self, *headers, status="200 OK"):
        self.send("\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode("latin-1"))

    def whole(self, body, *headers, status="200 OK"):
        self.head(
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
            *headers,
            status=status,
        )
        self.send(body)

    def begin(self, *events):
        wire = Ollama if self.received.target.endswith(Ollama.path) else Chat
        self.head(f"Content-Type: {wire.content_type}", "Transfer-Encoding: chunked")
        self.events(*events)

    def events(self, *events):
        """An empty one ends the body."""
        for event in events:
            self.send(b"%x\r\n%b\r\n" % (len(event), event))

    def hang_up(self):
        self.connection.shutdown(socket.SHUT_RDWR)

    def wait_for_close(self):
        with contextlib.suppress(ConnectionError):
            self.connection.recv(1)
        self.server.closed.set()


class Upstream(socketserver.ThreadingTCPServer):
    """Plays `scripts` in order, one a request, and repeats the last."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__((HOST, 0), Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.scripts, self.requests, self.closed = [says("Hello.")], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def says(text, wire=Chat, **more):
    """A script that answers with `text`, streamed or not as the request asks."""

    def script(exchange):
        if b'"stream":true' in exchange.received.body.replace(b" ", b""):
            exchange.begin(
                *wire.stream([text[i : i + 8] for i in range(0, len(text), 8)], **more), b""
            )
        else:
            exchange.whole(wire.whole(text, **more))

    return script


def play_capture(upstream, path):
    """Answer with a recorded reply from now on. Returns its status and body."""
    head, _, body = path.read_bytes().replace(b"\r\n", b"\n").partition(b"\n\n")
    status, *headers = head.decode().split("\n")

    def script(exchange):
        exchange.head(*headers, status=status.partition(" ")[2])
        if "transfer-encoding: chunked" in map(str.lower, headers):
            exchange.events(*cut(body, 211), b"")
        else:
            exchange.send(body)

    upstream.scripts = [script]
    return int(status.split()[1]), body


def ask(port, request=REQUEST, wire=Chat, *, stream=False, headers=None):
    return send(
        port, "POST", wire.path, encode(wire.request(request) | {"stream": stream}), headers
    )


def send(port, method, target, body=None, headers=None):
    """Returns the response with its body unread. Closing it closes the connection."""
    connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE)
    connection.request(method, target, body, headers or {})
    sock = connection.sock
    response = connection.getresponse()
    sock.close()  # the response holds it open for as long as it needs
    return response


def read_exactly(response, size):
    data = b""
    while len(data) < size and (more := response.read1(size - len(data))):
        data += more
    return data


@contextlib.contextmanager
def raw(port, data):
    with socket.create_connection((HOST, port), PATIENCE) as sock, sock.makefile("rb") as reader:
        sock.sendall(data)
        yield sock, reader


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection((HOST, port), 1):
        return True
    return False


def metrics_of(port, headers=None):
    lines = send(port, "GET", "/_toolmend/metrics", None, headers).read().decode().splitlines()
    pairs = (line.removeprefix("toolmend_").rsplit(" ", 1) for line in lines if line[0] != "#")
    return {name: float(value) for name, value in pairs}

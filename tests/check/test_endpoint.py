import pytest

from tests.check.helpers import InProcessClient, serving
from toolmend.check.apis.chat import CHAT
from toolmend.check.apis.ollama import OLLAMA
from toolmend.check.http.client import Connection
from toolmend.check.http.endpoint import NoModel, candidate_bases, choose_base, only_model


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        ("localhost:8080", "http://localhost:8080/v1"),
        (" 'http://localhost:8080/' ", "http://localhost:8080/v1"),
        ("localhost:8080/v1/", "http://localhost:8080/v1"),
        ("https://localhost/v1/chat/completions/", "https://localhost/v1"),
        ("localhost/chat/completions", "http://localhost/v1"),
        ("[::1]:80/v1/models", "http://[::1]:80/v1"),
        ("localhost/v1/messages", "http://localhost/v1"),
        ("localhost/v1/responses", "http://localhost/v1"),
        ("localhost/team/v1", "http://localhost/team/v1"),
        ("localhost/team", "http://localhost/team/v1"),
        ("localhost/api/chat/completions", "http://localhost/api"),
        ("localhost/api/paas/v4", "http://localhost/api/paas/v4"),
        ("localhost/v1beta/openai/", "http://localhost/v1beta/openai"),
    ],
)
def test_base_urls_as_people_type_them(typed, base):
    assert candidate_bases(typed)[0] == base


@pytest.mark.parametrize("path", ["", "/", "/v1", "/api", "/api/chat"])
def test_ollamas_api_is_at_the_root(path):
    assert candidate_bases(f"localhost:11434{path}", OLLAMA) == ["http://localhost:11434"]


@pytest.mark.parametrize("prefix", ["/api", "/api/v1"])
def test_the_server_settles_an_ambiguous_prefix(prefix):
    def behave(http):
        http.send({"data": []} if http.path == f"{prefix}/models" else b"<html>")

    with serving(behave) as server:
        base = choose_base(InProcessClient(Connection()), candidate_bases(f"{server.url}/api"))
    assert base == server.url + prefix


@pytest.mark.parametrize(
    ("listing", "status", "words"),
    [
        ({"data": [{"id": "a"}, {"id": "b"}]}, 200, "--model: a, b"),
        ({"data": []}, 200, "lists no models"),
        (b"<html>", 200, "lists no models"),
        ({}, 404, "--model"),
        ({}, 401, "TOOLCALL_CHECK_API_KEY"),
    ],
)
def test_no_single_model(listing, status, words):
    with (
        serving(lambda http: http.send(listing, status)) as server,
        pytest.raises(NoModel) as error,
    ):
        only_model(InProcessClient(Connection()), server.url, CHAT)
    assert words in " ".join(error.value.args)

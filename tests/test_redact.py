import json
import random

import pytest

from toolmend.redact import MASK, Redactor

KEY = 'k3y/with"odd\\chars-é'


@pytest.mark.parametrize(
    "template",
    [
        '{"password": "@", "city": "Oslo"}',
        "{'client_secret': '@'}",
        '{"accessToken":"@"}',
        '{\\"api_key\\": \\"@\\", \\"n\\": 1}',
        '{"password": ["@", "@"], "a": "b"}',
        '{"secret": {"value": "@", "more": [{"a": "@"}]}, "a": "b"}',
        "GET /x?api_key=@&page=2",
        'login(user="a", password="@")',
        "X-Api-Key: @\nHost: h",
        "Cookie: @\nHost: h",
        "<parameter=password>\n@\n</parameter>",
        "<parameter=password\n@\n</parameter>",
        "<parameter=password>\\n@\\n</parameter>",
        '<parameter name="token">@</parameter>',
        '<parameter name="token">@<',
        '<｜DSML｜parameter name="api_key" string="true">@</｜DSML｜parameter>',
        '<param name="secret"><![CDATA[@]]></param>',
        "<arg_key>secret</arg_key>\n<arg_value>@</arg_value>",
        'call:login{password:<|"|>@<|"|>}',
        "<password>@</password>",
        '{"password": "@',
        "postgres://me:@@db/x".replace("@@", "@\0"),
    ],
)
def test_credential_values_go_and_their_syntax_stays(template):
    def fill(value):
        return template.replace("@", value).replace("\0", "@")

    assert Redactor().text(fill("hunter2")) == fill(MASK)
    assert Redactor().text(fill(MASK)) == fill(MASK)


@pytest.mark.parametrize(
    "token",
    [
        "sk-" + "a1" * 12,
        "ghp_" + "B2" * 18,
        "hf_" + "c" * 30,
        "AKIA" + "D" * 16,
        "eyJhbGciOiJ9.e.x",
    ],
)
def test_token_patterns(token):
    assert Redactor().text(f"got {token}, sorry") == f"got {MASK}, sorry"


def test_bearer_values():
    assert Redactor().text("sent Bearer abc.123-x") == f"sent Bearer {MASK}"


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 5, "prompt_tokens": 7, "token": null}',
        '{"password": {"type": "string"}}',
        "a task-oriented-approach needs a bearer token",
        "<parameter=token_count>3</parameter>",
    ],
)
def test_ordinary_text_is_kept(text):
    assert Redactor().text(text) == text


def test_json_stays_json():
    inner = json.dumps({"password": 'a"b\\', "pin_token": 1234, "next": "kept"})
    wanted = {"password": MASK, "pin_token": MASK, "next": "kept"}
    assert json.loads(Redactor().text(inner)) == wanted
    assert json.loads(json.loads(Redactor().text(json.dumps(inner)))) == wanted


def test_a_given_secret_is_found_however_it_is_escaped():
    redactor = Redactor([KEY, ""])
    assert redactor.text(f"a{KEY}b") == f"a{MASK}b"
    assert redactor.text(json.dumps(json.dumps(KEY))) == json.dumps(json.dumps(MASK))
    assert redactor.text("k3y%2Fwith%22odd%5Cchars-%C3%A9") == MASK


def test_a_very_short_secret_is_masked_only_as_a_word():
    assert Redactor(["x"]).text("next key x.") == f"next key {MASK}."


def test_data_masks_values_and_keeps_schemas():
    schema = {"properties": {"password": {"type": "string"}}, "required": ["password"]}
    value = {"schema": schema, "auth": {"token": {"v": [1]}}, "note": KEY, KEY: True}
    assert Redactor([KEY]).data(value) == {
        "schema": schema,
        "auth": {"token": {"v": [MASK]}},
        "note": MASK,
        MASK: True,
    }
    assert value["note"] == KEY


def test_data_of_any_depth():
    value = [KEY]
    for _ in range(5000):
        value = [value]
    masked = Redactor([KEY]).data(value)
    while isinstance(masked, list):
        masked = masked[0]
    assert masked == MASK


def test_the_cut_into_pieces_never_matters():
    rng = random.Random(1)
    redactor = Redactor([KEY])
    text = f'{KEY}{KEY} and {{"password": "hunter2"}} sk-{"a" * 20} {KEY}'
    for _ in range(300):
        cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randint(0, 40)))
        pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        masked = redactor.pieces(pieces)
        assert len(masked) == len(pieces)
        assert "".join(masked) == redactor.text(text)


@pytest.mark.parametrize("unit", ["\\", "<", "token=", 'token:"\\', "eyJ", "://a:", "<password>"])
def test_hostile_text_does_not_hide_a_secret_after_it(unit):
    assert KEY not in Redactor([KEY]).text(unit * 30_000 + KEY)

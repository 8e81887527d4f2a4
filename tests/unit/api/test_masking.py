"""A secret is recognised in each spelling that a target is likely to hand back."""

import base64
import json
from urllib.parse import quote_plus

import pytest

from effectgate.payloads.masking import REDACTED, Masker, paths_to_hidden, redacted

SECRET = 'line one\n<Zoë> & "two"/3'


def as_go_writes(text):
    written = json.dumps(text, ensure_ascii=False)
    return written.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


ECHOES = {
    "plain": SECRET,
    "form": quote_plus(SECRET),
    "json": json.dumps(SECRET),
    "json in json": json.dumps(json.dumps(SECRET)),
    "json from go": as_go_writes(SECRET),
    "json in json from go": as_go_writes(as_go_writes(SECRET)),
    "base64": base64.b64encode(SECRET.encode()).decode(),
}


@pytest.mark.parametrize("echo", ECHOES.values(), ids=ECHOES)
def test_an_echo_is_taken_out(echo):
    shown = Masker([SECRET])({"text": f"got {echo}."})["text"]
    assert shown.replace('"', "").replace("\\", "") == f"got {REDACTED}."


def test_paths_to_a_secret_redact_it_and_nothing_beside_it():
    arguments = {"keep": "this", "items": [{"a.b": f"was {SECRET}"}, 7], "pin": 4242}
    paths = paths_to_hidden(arguments, Masker([SECRET, "4242"]))
    shown, _ = redacted(arguments, paths)
    assert shown == {"keep": "this", "items": [{"a.b": REDACTED}, 7], "pin": REDACTED}


@pytest.mark.parametrize("value", ["493817", "4938", "493", "abcd"])
@pytest.mark.parametrize("around", ["PIN{}", "code:\\n{}", "code%0A{}", "\\u003e{}", "00{}x"])
def test_a_short_value_is_taken_out_of_a_word(value, around):
    assert Masker([value])(around.format(value)) == around.format(REDACTED)


def test_a_short_value_spoils_no_id_no_word_and_no_mask():
    text = f"op_{'a4938' * 6}bc has 17 items, and {REDACTED}"
    assert Masker(["4938", "7", "it", "act", "redact"])(text) == text
    assert Masker(["7"])("a\\n7") == f"a\\n{REDACTED}"


@pytest.mark.parametrize("value", ["4938", SECRET])
@pytest.mark.parametrize("offset", range(3))
def test_base64_that_holds_a_value_is_taken_out_whole(value, offset):
    def encoded(text):
        return base64.b64encode(b"\x89" * (60 + offset) + text.encode() + b"\0\xff").decode()

    hide, other = Masker([value]), encoded(value[::-1])
    assert hide([encoded(value), other]) == [REDACTED, other]
    assert hide(f"data:image/png;base64,{encoded(value)}") == f"data:image/png;base64,{REDACTED}"

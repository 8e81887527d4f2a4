"""A secret is recognised in each spelling that a target is likely to hand back."""

import base64
import json
from urllib.parse import quote_plus

import pytest

from effectgate.engine.masking import REDACTED, Masker, paths_to_hidden, redacted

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

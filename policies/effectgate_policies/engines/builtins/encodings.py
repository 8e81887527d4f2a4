"""Implements the built-ins for hashes, and for Base64, hexadecimal, URL query and JSON text."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn
from urllib.parse import quote_plus, unquote_to_bytes

from effectgate_policies.engines.builtins import values
from effectgate_policies.engines.builtins.values import Number, bound, expect, on_text, text_of
from effectgate_policies.errors import Undefined, UnsupportedOperand

_BASE64 = r"(?:{0}{{4}})*+(?:{0}{{2}}==|{0}{{3}}=)?"
_STANDARD = re.compile(_BASE64.format("[A-Za-z0-9+/]"))
_URL_SAFE = re.compile(_BASE64.format("[A-Za-z0-9_-]"))
_MAX_PARAMETERS = 10_000


def _from_base64(text: str, form: re.Pattern[str] = _STANDARD) -> bytes:
    joined = text.replace("\r", "").replace("\n", "")
    if not form.fullmatch(joined):
        raise Undefined
    return base64.urlsafe_b64decode(joined)


def _from_base64url(text: str) -> str:
    if not text.endswith("="):
        missing = -len(text.encode()) % 4
        if missing == 3:
            raise Undefined
        text += "=" * missing
    return text_of(_from_base64(text, _URL_SAFE))


def _to_base64url(text: str) -> str:
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def _from_hex(text: str) -> str:
    if not re.fullmatch(r"(?:[0-9a-fA-F]{2})*+", text):
        raise Undefined
    return text_of(bytes.fromhex(text))


def _from_query(text: str) -> str:
    if re.search(r"%(?![0-9a-fA-F]{2})", text):
        raise Undefined
    return text_of(unquote_to_bytes(text.replace("+", " ")))


def _query_object(text: str) -> dict[str, list[str]]:
    bound(text.count("&") + 1, _MAX_PARAMETERS)
    if ";" in text:
        raise Undefined
    parameters: dict[str, list[str]] = {}
    for pair in filter(None, text.split("&")):
        key, _, value = pair.partition("=")
        parameters.setdefault(_from_query(key), []).append(_from_query(value))
    return parameters


def _object_query(value: Any) -> str:
    pairs = []
    for key, items in expect(value, values.Object).items():
        if not isinstance(key, str):
            raise UnsupportedOperand("a key that is not a string")
        texts = [items] if isinstance(items, str) else values.members(items)
        pairs += [(key, expect(text, str)) for text in texts]
    pairs.sort(key=lambda pair: pair[0])
    return "&".join(f"{quote_plus(key)}={quote_plus(text)}" for key, text in pairs)


def _to_json(value: Any) -> str:
    match value:
        case Number():
            return value.text
        case tuple() | frozenset():
            return f"[{','.join(map(_to_json, values.members(value)))}]"
        case dict():
            if not all(isinstance(key, str) for key in value):
                raise UnsupportedOperand("a key that is not a string")
            pairs = (f"{_to_json(key)}:{_to_json(value[key])}" for key in sorted(value))
            return f"{{{','.join(pairs)}}}"
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _not_json(_: str) -> NoReturn:
    raise Undefined


def _from_json(text: str) -> Any:
    try:
        return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=_not_json)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text.startswith("null", error.pos):
            raise UnsupportedOperand("a value that is followed by null") from None
        raise Undefined from None


def _digest(algorithm: str) -> Callable[..., str]:
    return on_text(lambda text: hashlib.new(algorithm, text.encode()).hexdigest())


def _signature(algorithm: str) -> Callable[..., str]:
    return on_text(lambda text, key: hmac.new(key.encode(), text.encode(), algorithm).hexdigest())


BUILTINS: dict[str, Callable[..., Any]] = {
    "base64.decode": on_text(lambda text: text_of(_from_base64(text))),
    "base64.is_valid": values.succeeds(_from_base64),
    "base64url.decode": on_text(_from_base64url),
    "base64url.encode_no_pad": on_text(_to_base64url),
    "hex.decode": on_text(_from_hex),
    "hex.encode": on_text(lambda text: text.encode().hex()),
    "urlquery.decode": on_text(_from_query),
    "urlquery.decode_object": on_text(_query_object),
    "urlquery.encode": on_text(quote_plus),
    "urlquery.encode_object": _object_query,
    "json.is_valid": values.succeeds(_from_json),
    "json.marshal": _to_json,
    "json.unmarshal": on_text(_from_json),
    "crypto.hmac.equal": on_text(lambda a, b: hmac.compare_digest(a.encode(), b.encode())),
    **{f"crypto.{name}": _digest(name) for name in ("md5", "sha1", "sha256")},
    **{f"crypto.hmac.{name}": _signature(name) for name in ("md5", "sha1", "sha256", "sha512")},
}

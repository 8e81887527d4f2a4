"""Computes a target's stored address, which changes when it moves and holds no credential.

The address is in every plan, and so in journals, backups and exports. An adapter leaves out the
credentials that it can recognise. Those that remain are of two sorts:

- A variable that is named as a credential, as in `/bot${env.BOT_TOKEN}`, becomes `***`. Changing it
  is a rotation, and the address stays the same.
- Any other secret may also say which account or channel is meant. It becomes `***`, and a digest is
  added, so that changing it is a move: `https://chat.example.com/hooks/***#3fa9c1d27be04a55`.

Stored plans depend on these formulas, so they never change.
"""

import hashlib
from collections.abc import Mapping, Set
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from effectgate.config.source.credentials import MASK, longest_first, masked, replaced
from effectgate_adapters import AdapterKind

_SHORTEST_NAMED = 4
_SHORTEST_UNSEARCHABLE = 12


def without_named(address: str, named: Set[str]) -> str:
    for secret in longest_first(named):
        if len(secret) >= _SHORTEST_NAMED:
            address = address.replace(secret, MASK)
    return masked(address, named)


def stored_address(
    kind: AdapterKind, settings: BaseModel, named: Set[str], secrets: Set[str]
) -> str:
    """`secrets` are all those in the settings, and `named` those of the first sort."""
    address = without_named(kind.address(settings), named)

    stand_ins = {secret: f"concealed{n}value" for n, secret in enumerate(sorted(secrets))}
    rotating = {secret: stand_ins[secret] for secret in named}

    def shows(secret: str) -> bool:
        # An adapter may encode or hash a setting, so searching its address would miss secrets.
        # It is asked instead what the address would be with other text in their place.
        one, another = (
            _address_with(kind, settings, rotating | {secret: text})
            for text in (stand_ins[secret], "another0value")
        )
        return one != another and without_named(one, {*named, *rotating.values()}) != address

    shown = {secret: stand_ins[secret] for secret in secrets if shows(secret)}
    if not shown:
        return address
    rest = _address_with(kind, settings, rotating | shown).partition("#")[0]
    return f"{without_named(rest, {*named, *stand_ins.values()})}#{_digest(address, shown.keys())}"


def _address_with(kind: AdapterKind, settings: BaseModel, stand_ins: Mapping[str, str]) -> str:
    changed = {key: _replaced(value, stand_ins) for key, value in settings}
    try:
        return kind.address(settings.model_copy(update=changed))
    except ValueError:  # such as a port that is no longer a number
        return replaced(kind.address(settings), stand_ins)


def stored_account(account: str, named: Set[str]) -> str:
    """The stored `account`. A credential in it leaves a digest, so that a change still shows."""
    shown = without_named(account, named)
    return account if shown == account else f"{shown}#{_digest(account, named)}"


def _replaced(value: Any, stand_ins: Mapping[str, str]) -> Any:
    if type(value) is str or isinstance(value, Path):
        return type(value)(replaced(str(value), stand_ins))
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, stand_ins) for item in value)
    return value


def _digest(text: str, secrets: Set[str]) -> str:
    """A digest with no key, since every replica and every later run must get the same one.

    It is slow, to make a search costly. Where a secret is short enough to search for all the
    same, it is cut to 16 bits, which many wrong guesses match as well.
    """
    is_long = any(len(secret) >= _SHORTEST_UNSEARCHABLE for secret in secrets)
    return _scrypt(text)[: 16 if is_long else 4]


@lru_cache(maxsize=1024)
def _scrypt(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    return hashlib.scrypt(data, salt=b"effectgate address", n=2**14, r=8, p=1).hex()

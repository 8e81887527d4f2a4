"""Implements `net.cidr_*`. As in Go, `::ffff:10.0.0.1` is the IPv4 address `10.0.0.1`."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any

from effectgate_policies.engines.builtins.values import bound, expect, members, on_text, succeeds
from effectgate_policies.errors import Undefined, UnsupportedOperand

Address = IPv4Address | IPv6Address

_MAX_ADDRESSES = 2**16
_MAX_PAIRS = 10_000
_RESERVED = IPv6Network("::/64")


def _written_address(text: str) -> Address:
    if "%" in text:
        raise Undefined
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        raise Undefined from None


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _network(text: str) -> IPv4Network | IPv6Network:
    parts = re.fullmatch(r"([^/]*)/0*([0-9]{1,3})", text)
    if parts is None:
        raise Undefined
    address, length = _written_address(parts[1]), int(parts[2])
    if length > address.max_prefixlen:
        raise Undefined
    if _unmapped(address) != address and length >= 96:
        address, length = _unmapped(address), length - 96
    return ipaddress.ip_network((address, length), strict=False)


def _contains(cidr: str, other: str) -> bool:
    outer = _network(cidr)
    if "/" not in other:
        return _unmapped(_written_address(other)) in outer
    inner = _network(other)
    return all(_unmapped(inner[end]) in outer for end in (0, -1))


def _intersects(first: str, second: str) -> bool:
    one, other = _network(first), _network(second)
    return one[0] in other or other[0] in one


def _expand(cidr: str) -> frozenset[str]:
    network = _network(cidr)
    bound(network.num_addresses, _MAX_ADDRESSES)
    return frozenset(map(str, network))


def _keyed(operand: Any) -> Iterator[tuple[Any, Any]]:
    pairs: Any = ()
    if isinstance(operand, str):
        pairs = [(operand, operand)]
    elif isinstance(operand, tuple):
        pairs = enumerate(operand)
    elif isinstance(operand, frozenset):
        pairs = zip(operand, operand, strict=True)
    elif isinstance(operand, dict):
        pairs = operand.items()
    for key, value in pairs:
        yield key, value[0] if isinstance(value, tuple) and value else value


def _contains_matches(cidrs: Any, others: Any) -> frozenset[Any]:
    found, tried = set(), 0
    for key, cidr in _keyed(cidrs):
        if not isinstance(cidr, str):
            raise UnsupportedOperand("a network that is not a string")
        for other_key, other in _keyed(others):
            bound(tried := tried + 1, _MAX_PAIRS)
            if _contains(cidr, expect(other, str)):
                found.add((key, other_key))
    return frozenset(found)


def _merge(addresses: Any) -> frozenset[str]:
    networks: list[Any] = []
    bound(len(members(addresses)), _MAX_PAIRS)
    for item in members(addresses):
        text = expect(item, str)
        if _unmapped(written := _written_address(text.partition("/")[0])) != written:
            raise UnsupportedOperand("an IPv4 address that is written as IPv6")
        if "/" not in text:
            if written.version == 6:
                raise Undefined
            # A bare address stands for the network of its class.
            first = written.packed[0]
            text = f"{written}/{8 if first < 128 else 16 if first < 192 else 24}"
            if _network(text)[0] != written:
                raise UnsupportedOperand("an address that has no prefix length")
        networks.append(_network(text))
    if networks[1:] and any(each.overlaps(_RESERVED) for each in networks if each.version == 6):
        raise UnsupportedOperand("an IPv6 network that is near the IPv4 addresses")
    families = ([each for each in networks if each.version == version] for version in (4, 6))
    merged = [each for family in families for each in ipaddress.collapse_addresses(family)]
    if networks[1:] and any(each.prefixlen == 0 for each in merged):
        raise UnsupportedOperand("networks that hold every address")
    return frozenset(map(str, merged))


BUILTINS: dict[str, Callable[..., Any]] = {
    "net.cidr_contains": on_text(_contains),
    "net.cidr_contains_matches": _contains_matches,
    "net.cidr_expand": on_text(_expand),
    "net.cidr_intersects": on_text(_intersects),
    "net.cidr_is_valid": succeeds(_network),
    "net.cidr_merge": _merge,
}

import subprocess
import sys

import pytest

from effectgate_adapters import adapter_kind, adapter_names
from tests import ROOT

BUILT_IN = ["command", "file", "http", "mcp", "tls"]
MANUAL = ROOT / "docs/how-to/write-an-adapter.md"


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed distribution that adds the manual's `dns` and tries to take over `http`."""
    example = MANUAL.read_text().partition("```python\n")[2].partition("```")[0]
    (tmp_path / "effectgate_dns.py").write_text(example)
    info = tmp_path / "effectgate_dns-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: effectgate-dns\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[effectgate.adapters]\ndns = effectgate_dns:DnsKind\nhttp = effectgate_dns:DnsKind\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    adapter_kind.cache_clear()
    yield
    adapter_kind.cache_clear()
    sys.modules.pop("effectgate_dns", None)


@pytest.mark.anyio
async def test_a_third_party_kind_is_found_through_its_entry_point(plugin, target):
    assert {*BUILT_IN, "dns"} <= {*adapter_names()}
    # A numeric name resolves without asking any server.
    reply = await target("dns", zone="0.0.1").send(name=127)
    assert reply.response == {"addresses": ["127.0.0.1"]}


def test_a_plugin_cannot_replace_a_built_in_kind(plugin):
    assert type(adapter_kind("http")).__name__ == "HttpKind"


def test_an_unknown_kind_is_a_key_error():
    with pytest.raises(KeyError):
        adapter_kind("carrier")


def test_only_the_reading_kinds_cannot_mutate():
    assert [name for name in BUILT_IN if not adapter_kind(name).mutates] == ["file", "tls"]


def test_naming_a_kind_does_not_import_the_protocol_libraries():
    script = (
        "import sys, effectgate_adapters as a; a.adapter_names(); a.adapter_kind('mcp');"
        "print(*{'aiohttp', 'mcp', 'cryptography', 'effectgate_adapters.conformance'}"
        " & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""

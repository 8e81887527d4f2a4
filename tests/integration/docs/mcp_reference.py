"""Writes the tables of methods at the end of the MCP reference, from `effectgate.mcp.methods`."""

from effectgate.mcp.methods import FROM_CLIENT, FROM_SERVER
from tests import ROOT

PAGE = ROOT / "docs/reference/mcp.md"
MARK = "<!-- The rest of this page is generated. Run: make generate -->\n"


def current_page():
    tables = _table("From a client", FROM_CLIENT) + _table("From a server", FROM_SERVER)
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables


def _table(title, methods):
    alike = {}
    for name, method in methods.items():
        alike.setdefault((method.treatment, method.how), []).append(f"`{name}`")
    rows = (f"| {', '.join(names)} | {' | '.join(cells)} |\n" for cells, names in alike.items())
    return f"\n### {title}\n\n| Method | Treatment | Detail |\n|---|---|---|\n{''.join(rows)}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")

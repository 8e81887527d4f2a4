"""The route tables of the REST reference, made from the OpenAPI document and the table of roles.

Bring the page up to date with: make generate
"""

from typing import get_args

from effectgate.actions import ACTIONS
from effectgate.identity import Role
from effectgate.serving.app import create_app
from tests import ROOT
from tests.acceptance.operations.test_roles import OPEN, ROUTES

PAGE = ROOT / "docs/reference/rest.md"
MARK = "<!-- The rest is generated: make generate -->\n"
# The first half describes these once.
SHARED = ("cursor", "limit", "tenant")
ROLES = get_args(Role)


def current_page():
    document = create_app(runtime=None).openapi()
    tables = {}
    for path, routes in document["paths"].items():
        for verb, route in routes.items():
            row = _row(f"{verb.upper()} {path}", route, document["components"]["schemas"])
            tables.setdefault(route["tags"][0], []).append(row)
    heading = "| Route | Who | Takes | Meaning |\n|---|---|---|---|\n"
    blocks = (f"\n### {tag.capitalize()}\n\n{heading}{''.join(tables[tag])}" for tag in tables)
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(blocks)


def _row(name, route, schemas):
    takes = [
        f"**`?{each['name']}`**" if each.get("required") else f"`?{each['name']}`"
        for each in route.get("parameters", ())
        if each["in"] == "query" and each["name"] not in SHARED
    ]
    if name.startswith("GET /v1/bulk/"):
        takes = [*(each for each in takes if "**" in each), "the [filters](#filters)"]
    if body := route.get("requestBody"):
        model = schemas[body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]
        needed = model.get("required", ())
        takes += [f"**`{key}`**" if key in needed else f"`{key}`" for key in model["properties"]]
    meaning = " ".join(route["description"].split())
    return f"| `{name}` | {_who(name)} | {', '.join(takes)} | {meaning} |\n"


def _who(name):
    if name in OPEN:
        return "no token"
    if name.startswith("POST /v1/bulk/"):
        name = f"POST /v1/operations/{{id}}/{ACTIONS[name.rpartition('/')[2]].path}"
    let_in = ROUTES[name][0]
    within = tuple(role for role in ROLES if role in let_in)
    across = [f'{role} of `"*"`' for role in ROLES if f"fleet-{role}" in let_in]
    return "any role" if within == ROLES else ", ".join(within or across)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")

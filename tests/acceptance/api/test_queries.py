"""No route ignores a query parameter."""

import re


def test_an_unknown_query_parameter_is_refused_on_every_route(gateways):
    operator = gateways().operator
    paths = operator.request("GET", "/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]

    for method, path in [*routes, ("post", "/mcp"), ("get", "/openapi.json")]:
        reply = operator.request(method.upper(), re.sub(r"\{\w+\}", "x", path) + "?zzz=1")
        assert (reply.status_code, reply.json()["code"]) == (400, "malformed_request"), path
        assert "zzz: unknown query parameter" in reply.text, path

    assert "did you mean `subject`" in operator.request("GET", "/v1/operations?subjct=x").text
    assert operator.request("GET", "/v1/operations?subject=x&limit=1").status_code == 200
    assert operator.request("GET", "/console/sign-in?nxt=x").status_code == 400
    assert operator.request("GET", "/console/sign-in?next=x").status_code == 200


def test_every_list_takes_the_parameters_that_a_client_pages_with(gateways):
    operator = gateways().operator
    paths = operator.request("GET", "/openapi.json").json()["paths"]
    whole = {path: operator.request("GET", path) for path in paths if "{" not in path}
    lists = [path for path, reply in whole.items() if '"next_cursor"' in reply.text]

    assert {"/v1/tools", "/v1/halts", "/v1/services", "/v1/operations"} <= {*lists}
    for path in lists:
        assert operator.request("GET", f"{path}?limit=500&cursor=0").status_code == 200, path

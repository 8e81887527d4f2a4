"""The table of MCP methods is complete, and the MCP reference shows it."""

from mcp import types
from mcp.types import methods as library

from effectgate.mcp.handlers import Handlers
from effectgate.mcp.methods import FROM_CLIENT, FROM_SERVER, Treatment
from tests.integration.docs.mcp_reference import PAGE, current_page


def test_the_table_has_every_method_that_the_library_knows():
    for table, *surfaces in [
        (FROM_CLIENT, library.CLIENT_REQUESTS, library.CLIENT_NOTIFICATIONS),
        (FROM_SERVER, library.SERVER_REQUESTS, library.SERVER_NOTIFICATIONS),
    ]:
        assert {name for each in surfaces for name, _ in each} - table.keys() == set()
    fields = (getattr(each, "model_fields", {}).get("method") for each in vars(types).values())
    modelled = {each.default for each in fields if each and isinstance(each.default, str)}
    assert modelled == FROM_CLIENT.keys() | FROM_SERVER.keys()


def test_each_request_that_is_not_refused_has_a_handler():
    for name, method in FROM_CLIENT.items():
        if method.handler:
            assert method.treatment is not Treatment.REFUSED and hasattr(Handlers, method.handler)
        else:
            assert method.treatment is Treatment.REFUSED or name.startswith("notifications/")


def test_the_manuals_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: make generate"

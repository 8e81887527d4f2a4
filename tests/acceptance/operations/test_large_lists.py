"""A list of large things comes in short pages, and loses none of them."""

from tests.acceptance.console.visitor import Visitor
from tests.acceptance.operations.flags import flag
from tests.acceptance.tasks.calls import open_task, post
from tests.support.configs import base_config, grant, resource_tool


def _pages(caller, path):
    pages, cursor = [], None
    while (page := caller.read(path + (f"?cursor={cursor}" if cursor else "")))["items"]:
        pages.append(page["items"])
        if not (cursor := page["next_cursor"]):
            break
    return pages


def test_large_tasks_and_their_events_come_a_few_to_a_page(gateways, journal):
    gateway = gateways(base_config(journal=journal))
    tasks = [open_task(gateway.agent, input={"text": "x" * 3_000_000}) for _ in range(3)]
    for task in tasks:
        assert post(gateway.agent, task, "observations", statement="seen").is_success
    opened = _pages(gateway.operator, "/v1/events")

    listed = _pages(gateway.operator, "/v1/tasks")

    assert [[each["id"] for each in page] for page in listed] == [tasks[:0:-1], tasks[:1]]
    about = [{each["data"].get("task_id") for each in page} - {None} for page in opened]
    assert max(map(len, about)) == 2 and set.union(*about) == set(tasks)
    seqs = [each["seq"] for page in opened for each in page]
    assert seqs == sorted(set(seqs))
    assert gateway.operator.read("/v1/report")["tasks"]["registered"] == 3


def test_the_console_lists_a_large_call_as_a_link_and_hides_no_other(gateways):
    gateway = gateways(
        base_config(tools={"put": resource_tool()}, grants=[grant("put", approvals=1)])
    )
    task = open_task(gateway.agent, input={"text": "x" * 200_000})
    large = gateway.agent.propose("put", flag("x" * 200_000, "large-one")).json()
    of_task = gateway.agent.propose("put", flag("x", "of-a-large-task"), task_id=task).json()
    small = gateway.agent.propose("put", flag("x", "small-one")).json()
    approver = Visitor(gateway, "approver")

    inbox = approver.get("/console/approvals").text
    needs = approver.get("/console").text.partition("Latest operations")[0]

    for page, links in (inbox, 2), (needs, 1):
        assert all(f"/console/operations/{each['id']}" in page for each in (large, of_task, small))
        assert page.count("too large for this list") == links and "small-one" in page
    assert inbox.count('value="approve"') == 1


def test_large_arguments_do_not_shorten_a_page_of_events(gateways, journal):
    grants = [grant("put", approvals=1)]
    gateway = gateways(base_config(tools={"put": resource_tool()}, grants=grants, journal=journal))
    made = [gateway.agent.propose("put", flag("x" * 4_500_000, name)).json() for name in "ab"]

    (page,) = _pages(gateway.operator, "/v1/events")

    own = [each for operation in made for each in gateway.operator.events(operation)]
    assert [each for each in page if each["operation_id"]] == own
    assert gateway.operator.read("/v1/events", limit=len(page) - 1)["items"] == page[:-1]
    assert gateway.operator.read("/v1/report")["operations"]["registered"] == 2

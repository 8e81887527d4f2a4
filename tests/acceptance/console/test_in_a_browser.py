"""What a person does in the console, in Chromium. Effects are counted at the target."""

from playwright.sync_api import expect

from tests.acceptance.console import scenes
from tests.acceptance.console.conftest import PHONE
from tests.support.configs import base_config, refund, resource_tool

MARKUP = '<img src=x onerror="alert(1)"></pre></textarea><script>alert(2)</script>'


def tab_to(page, name):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == name:
            return
    raise AssertionError(f"Tab never reaches {name}")


def test_approve_by_keyboard_then_halt_and_lift(gateways, target, sign_in):
    gateway = gateways(scenes.config())
    page = sign_in(gateway, "on-call", "/console/approvals")
    expect(page.get_by_text("Nothing is waiting for approval")).to_be_visible()

    withdrawn, wanted = scenes.awaiting_approval(gateway), scenes.awaiting_approval(gateway, 2)
    card = page.locator(f"#{wanted['id']}")
    expect(card).to_contain_text(wanted["manifest_digest"])  # with no reload
    card.get_by_label("Comment").fill("the customer is owed it")
    place = card.bounding_box()
    gateway.agent.act(withdrawn, "cancel")
    expect(page.locator(f"#{withdrawn['id']}")).to_have_attribute("inert", "")
    assert card.bounding_box() == place
    assert target.mutations == []
    tab_to(page, "Approve")
    page.keyboard.press("Enter")

    expect(page.locator("#standing .badge")).to_have_text("Verified")
    assert [each["charge"] for each in target.refunds] == ["ch_2"]
    approval = gateway.agent.get(wanted)["approvals"][0]
    assert (approval["approver"], approval["comment"]) == ("on-call", "the customer is owed it")

    held = target.hold_reply()
    flying = gateway.agent.propose("refund", refund(3), wait=0).json()
    target.wait_for_fault(held)
    page.get_by_role("link", name="Overview").click()
    page.get_by_label("Stop all mutations").fill("wrong cards")
    page.keyboard.press("Enter")
    expect(page.get_by_title(flying["id"])).to_be_visible()
    held.release()
    assert gateway.agent.propose("refund", refund(4)).json()["code"] == "halted"
    assert len(target.mutations) == 2

    page.get_by_text("Lift…").click()
    page.get_by_role("button", name="Lift").click()
    expect(page.locator(".halt")).to_have_count(0)
    assert gateway.agent.propose("refund", refund(4)).status_code == 200

    page.get_by_label("Stop all mutations").fill("half typed")
    gateway.kill()
    expect(page.get_by_role("status")).to_contain_text("Out of date")
    expect(page.get_by_label("Stop all mutations")).to_have_value("half typed")


def test_resolve_an_unknown_outcome_on_a_phone_with_markup_as_text(gateways, target, sign_in):
    gateway = gateways(scenes.config())
    stuck = scenes.unknown(gateway, target, body=f"said {MARKUP}", value=f"{MARKUP}\u202e\ufe01")
    page = sign_in(gateway, "operator", viewport=PHONE)
    expect(page.locator("#needs")).to_contain_text("Holds a slot of service payments-api")
    page.locator("#needs").get_by_role("link", name="deploy").click()

    expect(page.locator(".manifest")).to_contain_text("<script>alert(2)</script>\\u202e\\ufe01")
    expect(page.locator("#observed")).to_contain_text("said <img src=x")
    assert page.locator("main img, main script, .good").count() == 0

    page.get_by_label("It took effect").check()
    page.get_by_label("Evidence").fill(MARKUP)
    page.get_by_text("Give the step's result").click()
    page.get_by_label("Result").fill("{not json")
    page.get_by_role("button", name="Resolve").click()
    expect(page.get_by_role("alert")).to_contain_text("JSON")
    expect(page.get_by_label("Evidence")).to_have_value(MARKUP)
    assert gateway.agent.get(stuck)["state"] == "outcome_unknown"

    probes = target.hold_reply(method="GET")
    page.get_by_label("Result").fill("")
    page.get_by_role("button", name="Resolve").click()
    expect(page.locator("#standing .badge")).to_have_text("Not verified yet")
    assert page.locator(".good").count() == 0
    probes.release()
    expect(page.locator("#standing .good.badge")).to_have_text("Verified")
    expect(page.locator("#timeline")).to_contain_text(MARKUP)
    assert len(target.mutations) == len(target.effects) == 1


def test_every_page_fits_a_phone_and_loads_nothing_from_outside(gateways, target, sign_in):
    gateway = gateways(scenes.config())
    pages = scenes.every_page(gateway, target)
    scenes.awaiting_approval(gateway, 5, charge="x" * 300)
    page, asked = sign_in(gateway, "on-call", viewport=PHONE), []
    page.on("request", lambda request: asked.append(request.url))

    for name, path in pages.items():
        assert page.goto(path).status == (404 if name == "missing" else 200), name
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], name
        cut_off = "all => all.some(each => each.scrollWidth > each.clientWidth)"
        assert not page.locator(".card, pre").evaluate_all(cut_off), name
        if name in ("unknown", "refuted", "awaiting"):
            assert page.locator(".good").count() == 0, name

    assert {url.partition("/console")[0] for url in asked} == {gateway.url}


def test_counterevidence_is_read_before_a_stale_proposal_goes_on(gateways, target, sign_in):
    gateway = gateways(scenes.config())
    task = scenes.contested_task(gateway, statement=MARKUP)
    proposal = gateway.agent.propose("refund", refund(1, 20_000), task_id=task["id"]).json()
    news = {"source": "bank", "statement": "It was refunded by hand.", "material": True}
    gateway.operator.request("POST", f"/v1/tasks/{task['id']}/observations", json=news)
    gateway.approver.approve(proposal)
    gateway.agent.wait_for_state(proposal, "blocked")
    page = sign_in(gateway, "operator", f"/console/tasks/{task['id']}")

    expect(page.locator("#evidence li").first).to_contain_text(MARKUP)
    page.get_by_label("Your answer").fill("an expired certificate")
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_text("Answered by operator")).to_be_visible()
    page.locator("#operations").get_by_role("link").click()
    expect(page.locator("#actions")).to_contain_text("It was refunded by hand.")
    expect(page.locator("#actions")).not_to_contain_text("alert(2)")
    assert target.mutations == []
    page.get_by_role("button", name="Let it go on").click()

    target.wait_for_effects(1)


def test_the_actions_on_a_failed_validation_reach_the_engine(gateways, target, sign_in):
    undo = {"tool": "deploy", "arguments": {"name": "${args.name}", "value": "before"}}
    config = base_config(
        tools={"deploy": resource_tool(compensate=undo, validation={"attempts": 1})}
    )
    config["grants"].append({"subjects": ["operator"], "tenant": "acme", "tools": ["deploy"]})
    gateway = gateways(config)
    target.lie()
    wrong = gateway.agent.propose("deploy", {"name": "shop", "value": "after"}).json()
    page = sign_in(gateway, "operator", f"/console/operations/{wrong['id']}")

    for button, sentence in ("Accept", "accepted the handoff"), ("Revalidate", "to run again"):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#timeline")).to_contain_text(sentence)
    page.get_by_role("button", name="Compensate").click()

    expect(page.locator("#standing .badge")).to_have_text("Verified")
    assert [each.data["value"] for each in target.effects] == [{"value": "before"}]
    page.get_by_title(wrong["id"]).click()
    expect(page.locator("#standing .badge")).to_have_text("Closed, not verified")
    assert page.locator(".good").count() == 0

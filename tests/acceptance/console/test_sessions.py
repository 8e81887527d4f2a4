"""Who gets in, for how long, and what a session cannot do."""

import psycopg

from tests.acceptance.console import scenes
from tests.acceptance.console.visitor import Visitor
from tests.support.configs import merged, token_of
from tests.support.waiting import eventually


def test_a_session_has_its_principals_powers_and_no_more(gateways, target):
    gateway = gateways(scenes.config())
    waiting = scenes.awaiting_approval(gateway)
    page = f"/console/operations/{waiting['id']}"
    approval = {"action": "approve", "manifest_digest": waiting["manifest_digest"]}
    approver, auditor, outsider = (
        Visitor(gateway, subject) for subject in ("approver", "auditor", "globex-approver")
    )

    for subject in ("agent", "nobody"):
        refused = Visitor(gateway, subject)
        assert (refused.welcome.status_code, refused.cookie) == (401, "")
        assert token_of(subject) not in refused.welcome.text
        assert not refused.is_signed_in()
    assert waiting["id"] in approver.get("/console").text
    assert waiting["id"] not in outsider.get("/console").text
    assert outsider.get(page).status_code == outsider.post(page, **approval).status_code == 404
    assert 'value="approve"' in approver.get(page).text
    assert 'value="approve"' not in auditor.get(page).text
    assert auditor.post(page, **approval).status_code == 403
    assert auditor.post("/console", reason="no").status_code == 403
    assert approver.post(page, **{**approval, "manifest_digest": "sha256:0"}).status_code == 409
    assert approver.get("/v1/operations").status_code == 401  # the cookie opens only the console

    for elsewhere in {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}:
        assert approver.post(page, elsewhere, **approval).status_code == 403
        signing_in = approver.post("/console/sign-in", elsewhere, token=token_of("approver"))
        assert signing_in.status_code == 403
    for token in ("", "é", auditor.form_token):
        assert approver.post(page, form_token=token, **approval).status_code == 403
    assert (
        gateway.agent.get(waiting)["approvals"] == gateway.operator.read("/v1/halts")["items"] == []
    )

    assert approver.post(page, **{**approval, "action": "reject"}).status_code == 303
    assert gateway.agent.get(waiting)["state"] == "denied"
    assert target.mutations == []


def test_cookie_headers_and_bad_input(gateways):
    gateway = gateways(scenes.config())
    operator, newcomer = Visitor(gateway, "operator"), Visitor(gateway, "nobody")
    token = token_of("operator")

    cookie = operator.welcome.headers["set-cookie"]
    assert all(each in cookie for each in ("HttpOnly", "Max-Age=28800", "SameSite=lax"))
    assert token not in cookie and "Secure" not in cookie
    proxied = {"Origin": "https://gateway.example", "Sec-Fetch-Site": "same-origin"}
    assert "Secure" in newcomer.post("/console/sign-in", proxied, token=token).headers["set-cookie"]
    for wanted in (
        "//gateway.example",
        "/console/../v1",
        "https://a.example/console",
        "/console/sign-out",
    ):
        reply = newcomer.post("/console/sign-in", token=token, next=wanted)
        assert reply.headers["location"] == "/console"

    replies = [
        (200, operator.get("/console/")),
        (200, operator.get("/console/operations?state=none&service=%00")),
        (400, operator.get("/console/operations?cursor=x")),
        (400, operator.get("/console/report?since=never")),
        (404, operator.get("/console/tasks/%00")),
        (404, operator.get("/console/no/such/page")),
        (404, operator.get("/console/static/sessions.py")),
        (400, operator.post("/console", reason="  ")),
        (413, operator.post("/console", reason="x" * 300_000)),
        (403, operator.post("/console", reason="theirs", tenant="globex")),
        (404, operator.post("/console/halts/halt_0/lift")),
    ]
    for status, reply in replies:
        assert (reply.status_code, reply.text[:15]) == (status, "<!doctype html>"), reply.url
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert (
        "no service `payments-apo`"
        in operator.post("/console", reason="r", service="payments-apo").text
    )

    for _ in range(20):
        newcomer.post("/console/sign-in", token=token)
    assert not operator.is_signed_in()


def test_a_session_that_cannot_act_says_so_and_can_still_be_ended(gateways):
    gateway = gateways(scenes.config())
    first, operator = gateway.config, Visitor(gateway, "operator")
    rotated = [
        {**each, "token_sha256": "5" * 64} if each["subject"] == "operator" else each
        for each in first["principals"]
    ]
    assert gateway.reload(merged(first, {"principals": rotated}))
    expired = Visitor(gateway, "nobody")  # a browser drops the cookie once its time is up

    for visitor in operator, expired:
        too_late = visitor.post("/console", reason="stop it all")
        assert "was not done" in visitor.get(too_late.headers["location"]).text
    assert gateway.fleet_operator.read("/v1/halts")["items"] == []

    # As on a replica that does not know the token, while the others do.
    assert "Max-Age=0" in operator.post("/console/sign-out").headers["set-cookie"]
    assert gateway.reload(first)
    assert not operator.is_signed_in()

    shared_browser = Visitor(gateway, "approver")
    shared_browser.post("/console/sign-in", token=token_of("auditor"))
    assert not shared_browser.is_signed_in()  # by the cookie that was replaced


def test_a_session_follows_its_principal_across_replicas(gateways, postgres, postgres_url):
    one, other = gateways.fleet(2, scenes.config(journal={"url": postgres_url}))
    leaver, revoked, demoted, expiring = (
        Visitor(one, subject) for subject in ("approver", "auditor", "operator", "on-call")
    )
    one.kill()
    for visitor in (leaver, revoked, demoted, expiring):
        visitor.gateway = other
        assert visitor.is_signed_in()

    postgres.stop()
    try:
        during = leaver.get("/console")
        leaving = leaver.post("/console/sign-out")
    finally:
        postgres.start()
    assert during.status_code == 503 and "journal is unavailable" in during.text
    assert leaving.status_code == 503 and "Max-Age=0" in leaving.headers["set-cookie"]

    assert eventually(lambda: leaver.post("/console/sign-out").status_code == 303)
    assert not leaver.is_signed_in()  # though it still offers the cookie

    principals = [each for each in other.config["principals"] if each["subject"] != "auditor"]
    principals = [
        {**each, "roles": ["auditor"]} if each["subject"] == "operator" else each
        for each in principals
    ]
    assert other.reload(merged(other.config, {"principals": principals}))
    assert not revoked.is_signed_in()
    assert demoted.post("/console", reason="too late").status_code == 403

    assert expiring.is_signed_in()
    with psycopg.connect(postgres_url) as journal:
        journal.execute(
            """UPDATE settings SET value = jsonb_set(value::jsonb, '{expires_ms}', '1')::text
            WHERE name LIKE 'session:%'"""
        )
    assert not expiring.is_signed_in()

"""Secrets planted wherever one can enter, and looked for wherever anything comes out."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from contextlib import closing
from hashlib import sha256
from html import escape
from urllib.parse import quote

import rfc8785

from tests.integration.notify.inbox import SECRET, Inbox
from tests.integration.telemetry import planting
from tests.integration.telemetry.planting import FETCHED, FLEETS_WORDS, OLD_PIN, PHRASE, PIN, PLAIN
from tests.support.configs import PRINCIPALS, token_of
from tests.support.programs import program

JOURNAL = {"export", "backup", "gateway's folder"}
FLEET = {"answers to fleet-operator", "console"}
OVERSEERS = FLEET | {"answers to auditor"}


def test_a_planted_secret_comes_out_nowhere(gateways, target, collector, tmp_path, state_home):
    out = defaultdict(str)
    with closing(Inbox()) as inbox, closing(Inbox()) as mirror:
        gateway = planting.start(gateways, inbox, mirror, collector, tmp_path, program("opa"))
        record_answers(gateway, out)
        planting.echo_credentials(gateway, mirror)
        signed_token = planting.present_tokens(gateway)
        planting.send_faulty_calls(gateway)
        task, setting = planting.work_on_a_task(gateway, target)
        planting.fetch_other_peoples_data(gateway, target)
        guessed = digests_from_dry_runs(gateway, task)
        planting.halt_the_fleet(gateway)
        planting.read_everything(gateway, task)
        out["metrics"] = gateway.fleet_operator.request("GET", "/metrics").text
        out["commands"] = run_commands(gateway, setting["id"], tmp_path)
        planting.wait_for_notifications(inbox)
        out["gateway's folder"] = contents(gateway.folder)
        gateway.stop()
    out["gateway's folder"] += contents(gateway.folder)
    out["export"], out["backup"] = (contents(tmp_path / name) for name in ("export", "backup"))
    out["log"] = gateway.log
    out["spans"] = b"".join(collector.bodies).decode("latin-1")
    out["notifications"] = "".join(each.body.decode() for each in inbox.requests)

    def places(secret):
        return {name for name, text in out.items() if holds(text, secret)}

    assert places("set_pin") >= out.keys() - {"answers to others", "answers to globex-operator"}
    tokens = [*map(token_of, [*PRINCIPALS, "on-call"]), planting.WRONG_TOKEN, signed_token[-40:-4]]
    credentials = [*planting.CREDENTIALS.values(), planting.BASIC, target.key, target.read_key]
    credentials += [SECRET[6:].rstrip("="), *own_keys(state_home)]
    secrets = [*tokens, *credentials, PIN, PHRASE, OLD_PIN]
    secrets += released_digests(setting, gateway.config["deployment"])
    assert {each: found for each in secrets if (found := places(each))} == {}
    assert [each for each in guessed if places(each)] == []
    assert places(FETCHED) == OVERSEERS | JOURNAL
    assert places(FLEETS_WORDS) == FLEET | JOURNAL | {"notifications"}
    assert places(PLAIN).isdisjoint(
        {"log", "spans", "metrics", "notifications", "answers to globex-operator"}
    )


def record_answers(gateway, out):
    """Adds every answer over REST, MCP and the console to `out`, under whoever got it."""
    subjects = {f"Bearer {token_of(each)}": each for each in PRINCIPALS}

    def record(reply):
        reply.read()
        request = reply.request
        place = f"answers to {subjects.get(request.headers.get('authorization'), 'others')}"
        if "x-unrecorded" not in request.headers:
            is_page = request.url.path.startswith("/console")
            out["console" if is_page else place] += f"{reply.headers.raw}{reply.text}\n"

    gateway.http.event_hooks["response"].append(record)


def run_commands(gateway, operation_id, folder):
    commands = [
        ("explain", operation_id),
        ("review", operation_id),
        ("check", "--json"),
        ("policy", "replay"),
        ("journal", "export", folder / "export"),
        ("journal", "backup", folder / "backup"),
    ]
    ran = [gateway.run(*each, subject="operator") for each in commands]
    assert [each.stderr for each in ran if each.returncode] == []
    return "".join(each.stdout + each.stderr for each in ran)


def contents(path):
    """Of a file, or of each file in a folder. A tool that is given the folder can read them all."""
    files = [each for each in (path, *path.rglob("*")) if each.is_file()]
    return b"\n".join(each.read_bytes() for each in files).decode("latin-1")


def own_keys(state_home):
    """A telling line of the data key, and of the signing key."""
    files = [each for each in state_home.rglob("*") if each.is_file()]
    keys = [each for each in files if "key" in each.name and each.suffix != ".pub"]
    assert keys
    return [max(each.read_text().split(), key=len) for each in keys]


def holds(text, secret):
    if secret.isdigit():  # it may turn up by chance within a digest or a time
        return bool(re.search(rf"(?<![0-9a-f.]){secret}(?![0-9a-f])", text))
    spellings = secret, quote(secret, ""), escape(secret), b64encode(secret.encode()).decode()
    return any(each in text for each in spellings)


def digests_from_dry_runs(gateway, task):
    """What somebody who can see the operations would compare with them, having guessed right."""
    body = {"tool": "set_pin", "arguments": planting.pin_call("frozen")}
    headers = {"X-Unrecorded": "yes"}
    run = gateway.auditor.request("POST", "/v1/decisions", json=body, headers=headers).json()
    return re.findall("[0-9a-f]{32,}", run["manifest_digest"] + run["manifest"]["resource"])


def released_digests(operation, deployment):
    """What the first release computed from the call and its task. Each would confirm a guess."""

    def digest(*parts):
        return sha256(json.dumps(parts, separators=(",", ":")).encode()).hexdigest()

    arguments, resource = planting.pin_call("a"), sha256(PIN.encode()).hexdigest()
    call = sha256(b'"set_pin"' + rfc8785.dumps(arguments)).hexdigest()
    manifest = {**operation["manifest"], "arguments": arguments, "resource": resource}
    observation = f'{{"id":"","by":"","source":"agent","statement":"The PIN is {PIN}"}}'
    whole = [
        resource,
        call,
        sha256(rfc8785.dumps(manifest)).hexdigest(),
        digest(deployment, "acme", "agent", "k", call),
        digest("resource", "acme", resource),
        digest("effect", "acme", "set_pin", f"a/{PIN}"),
        digest("lookalike", "acme", "agent", call),
        digest("objection", "acme", "set_pin", resource),
        digest(observation),
    ]
    return [each[:32] for each in whole]

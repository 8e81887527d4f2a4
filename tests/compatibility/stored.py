"""Journals as a release wrote them, with an operation in every state, named for that state.

A folder of `journals/` is never changed once released. For a new format, copy the last folder's
effectgate.yaml and bank.sh to the next, and run: python -m tests.compatibility.stored NUMBER
"""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg

from tests.support.configs import token_of
from tests.support.gateway import Gateways
from tests.support.postgres import Cluster
from tests.support.programs import program
from tests.support.waiting import eventually

JOURNALS = Path(__file__).with_name("journals")
SQLITE = "sqlite:///effectgate.db"
BESIDE = ["ledger", "witness", "signing-key.pub"]

# state: (tool, account, amount), in the order proposed
CALLS = {
    "outcome_verified": ("pay", "a", 1),
    "answered": ("count", "a", 1),
    "closed_unverified": ("note", "a", 1),
    "failed": ("pay", "a", 1),
    "denied": ("pay", "a", 1000),
    "cancelled": ("pay", "a", 50),
    "awaiting_approval": ("pay", "b", 50),
    "blocked": ("pay_later", "c", 50),
    "validation_failed": ("pay", "d", 1),
    "applied_unverified": ("pay", "e", 1),
    "outcome_unknown": ("pay", "f", 1),
    "in_flight": ("pay", "g", 1),
    "dispatch_pending": ("pay", "g", 1),
}


def propose(gateway, name, **options):
    tool, account, amount = CALLS[name]
    arguments = {"name": name, "account": account, "amount": amount}
    return gateway.agent.propose(tool, arguments, key=name, **options)


def gateway_for(gateways, folder, url):
    env = {each.upper(): token_of(each) for each in ("agent", "approver", "operator")}
    return gateways(
        (folder / "effectgate.yaml").read_text(),
        files={"bank.sh": (folder / "bank.sh").read_text()},
        env={**env, "JOURNAL_URL": url},
        start=False,
    )


def killed_at_s(stored):
    """When the gateway that wrote `stored` last committed, by its witness."""
    return json.loads((stored / "witness").read_text().split()[0])["at_ms"] / 1000


def restore(gateways, stored, url):
    """A gateway, not yet started, as the one that wrote `stored` was when it was killed."""
    gateway = gateway_for(gateways, stored.parent, url)
    for name in BESIDE:
        shutil.copy(stored / name, gateway.folder)
    script = (stored / "journal.sql").read_text()
    if url == SQLITE:
        with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(url) as connection:
            connection.execute(script)
    return gateway


def _bring_about_every_state(gateway, config):
    agent, operator = gateway.agent, gateway.operator
    token = _give_policy_a_memory(gateway)
    task = agent.request("POST", "/v1/tasks", json={"budget": {"operations": 5}}).json()["id"]
    agent.request("POST", f"/v1/tasks/{task}/observations", json={"statement": "a bill is due"})
    ids = {}
    for name in CALLS:
        of_task = {"task_id": task} if name in ("outcome_verified", "awaiting_approval") else {}
        ids[name] = propose(gateway, name, wait=0, **of_task).json()["id"]
        if name == "cancelled":
            agent.act(ids[name], "cancel")
        if name == "blocked":
            operator.halt(tool="pay_later")
            gateway.approver.approve(ids[name], expires_in="5s")
        operator.wait_for_state(ids[name], name)
        if name in ("validation_failed", "applied_unverified", "outcome_unknown"):
            operator.wait_for_handoff(ids[name])
    eventually(lambda: "in_flight" in (gateway.folder / "ledger").read_text(), "the held call")
    gateway.reload(config)
    eventually(lambda: operator.events(ids["blocked"])[-1]["type"] == "grouped", "the recount")
    events = {name: operator.events(each) for name, each in ids.items()}
    return {"task": task, "ids": ids, "events": events, "task_token": token}


def _give_policy_a_memory(gateway):
    """Label the agent's scope. Returns a token for a task whose scope has no label."""
    gateway.agent.propose("inbox", {"name": "none", "account": "a", "amount": 1}).raise_for_status()
    post = partial(gateway.operator.request, "POST")
    task = post("/v1/tasks", json={"objective": "Pay account z."}).json()["id"]
    return post(f"/v1/tasks/{task}/tokens", json={"subject": "agent"}).json()["token"]


def _dump(gateway, url):
    if url == SQLITE:
        with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as connection:
            return list(connection.iterdump())
    pg_dump = program("initdb").resolve().with_name("pg_dump")
    dump = subprocess.check_output([pg_dump, "--inserts", "--no-owner", url], text=True)
    return [line for line in dump.split("\n") if line and not line.startswith(("--", "\\"))]


def _record(gateways, stored, url):
    gateway = gateway_for(gateways, stored.parent, url)
    gateway.write_file("faulty", "")
    gateway.write_file("ledger", "")
    config = gateway.config_file.read_text()
    gateway.write_config(re.sub(r".*# added while calls were unsettled\n", "", config))
    seen = _bring_about_every_state(gateway.start(), config)
    gateway.kill()
    (gateway.folder / "faulty").unlink()
    stored.mkdir()
    (stored / "journal.sql").write_text("\n".join(_dump(gateway, url)) + "\n")
    (stored / "seen.json").write_text(json.dumps(seen) + "\n")
    for name in BESIDE:
        shutil.copy(gateway.folder / name, stored)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster() as cluster,
        cluster.database() as postgres_url,
        closing(Gateways(Path(scratch), {})) as factory,
    ):
        _record(factory, JOURNALS / sys.argv[1] / "sqlite", SQLITE)
        _record(factory, JOURNALS / sys.argv[1] / "postgres", postgres_url)

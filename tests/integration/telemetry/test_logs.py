"""The log's shape, and what it never holds."""

import json
import os
import pty
import subprocess
import sys

from tests.acceptance.console import scenes
from tests.support.configs import refund
from tests.support.waiting import PATIENCE_S

START = """
import logging, sys
from effectgate.serving.logs import keep_out_of_logs, start_logging
start_logging()
log = logging.getLogger("effectgate.test")
"""


def run(script, **streams):
    argv = [sys.executable, "-c", START + script, "planted-value"]
    return subprocess.run(argv, text=True, timeout=2 * PATIENCE_S, **streams)


def test_the_plain_path_is_one_line_and_trouble_says_more(gateways, target):
    gateway = gateways(scenes.config())
    plain = gateway.agent.propose("refund", refund()).json()
    stuck = scenes.unknown(gateway, target)
    gateway.operator.act(stuck, "resolve", finding="close", evidence="looked by hand")
    gateway.stop()

    lines = [json.loads(line) for line in gateway.log.splitlines()]

    def about(operation):
        own = (line for line in lines if line.get("operation_id") == operation["id"])
        return [(line["level"], line["message"], line["state"]) for line in own]

    assert about(plain) == [("info", "settled", "outcome_verified")]
    assert about(stuck) == [
        ("info", "attempt_finished", "outcome_unknown"),
        ("warning", "handed_off", "outcome_unknown"),
        ("info", "resolved", "closed_unverified"),
        ("info", "settled", "closed_unverified"),
    ]


def test_faults_and_libraries_give_places_and_never_values():
    script = """
import asyncio, gc
def convert(): return int(sys.argv[1])
async def fail(): convert()
async def main():
    asyncio.create_task(fail())
    await asyncio.sleep(0)
asyncio.run(main())
gc.collect()
logging.getLogger("library").error("bad input %s", sys.argv[1])
logging.getLogger("library").error(f"bad input {sys.argv!r}")
keep_out_of_logs(lambda: ["a-known-key"])
log.error("the target refused %s\\nand \\x1b[2J\\ud800", "a-known-key")
try:
    convert()
except ValueError as error:
    raise KeyError(sys.argv[1]) from error
"""
    ran = run(script, capture_output=True)

    lines = [json.loads(line) for line in ran.stderr.splitlines()]
    assert [line["message"] for line in lines] == [
        "Task exception was never retrieved",
        "bad input %s",
        "bad input",
        "the target refused ***\nand \x1b[2J\ud800",
        "crashed",
    ]
    assert all(word in lines[-1]["traceback"] for word in ("KeyError", "ValueError", "in convert"))
    assert "planted-value" not in ran.stderr


def test_a_weak_secret_is_neither_shown_nor_given_away_by_the_words_that_lack_it():
    script = """
keep_out_of_logs(lambda: ["e", "load", "operator", "journal"])
log.info("configuration reloaded")
log.info("the journal is %s after %d tries", "reloaded for operators", 2)
log.info("it said %s", ValueError("key=e, /x%20load and operator"))
"""
    lines = run(script, capture_output=True).stderr.splitlines()

    assert [json.loads(line)["message"] for line in lines] == [
        "configuration reloaded",
        "the journal is reloaded for operators after 2 tries",
        "it said key=***, /x%20*** and ***",
    ]


def test_a_log_that_nobody_reads_does_not_stop_the_process():
    script = """
from effectgate.telemetry.instruments import REGISTRY
for number in range(5000):
    log.info("line %d", number)
print(REGISTRY.get_sample_value("effectgate_log_lines_dropped_total"))
"""
    reading_end, writing_end = os.pipe()
    with os.fdopen(reading_end) as unread:
        ran = run(script, stdout=subprocess.PIPE, stderr=writing_end)
        os.close(writing_end)
        kept = [json.loads(line) for line in unread]

    assert 0 < len(kept) == 5000 - float(ran.stdout) < 5000


def test_a_terminal_gets_plain_text_that_cannot_control_it():
    screen, terminal = pty.openpty()
    run('log.info("a \\x1b[2J b", extra={"fields": {"tool": "refund"}})', stderr=terminal)
    shown = os.read(screen, 1000).decode()
    os.close(screen)
    os.close(terminal)

    assert shown.endswith("Z info a \\x1b[2J b tool=refund\r\n")

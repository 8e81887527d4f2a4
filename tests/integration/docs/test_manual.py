"""The manual's commands run, its links lead somewhere, and its drawings are current."""

import os
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from ruamel.yaml import YAML

from effectgate.config.schema.settings import ConfigSettings
from scripts import diagram
from tests import ROOT
from tests.support.ports import Port
from tests.support.processes import Process
from tests.support.programs import program

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def test_quickstart_and_operating_commands_run_as_written(tmp_path):
    program("curl")
    env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    env["XDG_STATE_HOME"] = os.environ["XDG_STATE_HOME"]

    def run(script):
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    start, *rest = blocks("docs/tutorial/quickstart.md", "sh") + blocks(
        "docs/how-to/operate-a-gateway.md", "sh"
    )
    prepare, serve = start.rstrip(" &\n").rsplit("\n", 1)
    env["AGENT"], env["OPERATOR"], *_ = re.findall(r"eg-[\w-]+", run(prepare))
    config, gateway = tmp_path / "effectgate.yaml", Process(tmp_path / "log")
    with closing(Port()) as port:
        config.write_text(config.read_text().replace(":8080", f":{port.number}"))
        gateway.spawn(serve.split(), cwd=tmp_path, env=env)
        try:
            gateway.wait_for_log("listening on")
            shown = run("".join(rest).replace(":8080", f":{port.number}"))
        finally:
            gateway.kill()
    for words in ("outcome_verified", "replay", "buy milk", '"verified":true', "trying it out"):
        assert words in shown
    assert (tmp_path / "notes/todo.txt").read_text() == "buy milk"


def test_the_limits_and_fleet_settings_shown_are_valid():
    shown = blocks("docs/reference/limits.md", "yaml")
    shown += blocks("docs/how-to/run-in-production.md", "yaml")
    *limits, journal = (YAML(typ="safe").load(each) for each in shown)
    journal["journal"]["url"] = "postgresql://db/effectgate"
    for services in limits:
        assert ConfigSettings.model_validate(services | journal).services["payments-api"].limits


def test_the_snippets_for_guarding_a_tool_make_a_valid_tool():
    tool = {"call": {"target": "payments", "method": "POST", "path": "/refunds"}}
    for snippet in blocks("docs/how-to/guard-a-tool.md", "yaml"):
        tool |= YAML(typ="safe").load(snippet)
    refund = ConfigSettings.model_validate({"tools": {"refund": tool}}).tools["refund"]
    assert refund.effect_key and refund.resource and refund.reconcile and refund.validation.probes


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text())
    assert {docs / each for each in listed} == set(docs.glob("*/*.md"))


def test_each_guarantee_names_a_function_and_a_test_that_exist():
    page = ROOT / "docs/explanation/guarantees.md"
    promised, _, enforced = page.read_text().partition("## Where each is enforced")
    rows = re.findall(r"(?m)^\| ([^|]+) \| (\[.*)", enforced)
    assert [name for name, _ in rows] == re.findall(r"(?m)^\| \*\*(.+?)\*\*", promised) != []
    for _, links in rows:
        function, test = re.findall(r"\[`(\w+)`\]\((.+?)\)", links)
        for name, file in function, test:
            assert f"def {name}(" in (page.parent / file).read_text()


def test_state_diagram_is_the_table():
    assert "in_flight --> outcome_unknown" in diagram.redrawn()
    assert diagram.PAGE.read_text() == diagram.redrawn()


def test_links_lead_to_a_file_and_its_heading():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / path if path else page
            if not file.exists() or (anchor and anchor not in anchors(file)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

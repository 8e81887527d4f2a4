"""What a run leaves behind: reports, evidence, and a command that runs it again."""

import shlex
from xml.etree import ElementTree

from playwright.sync_api import sync_playwright

from tests.acceptance.drills.manual import OWN_DRILL
from tests.support.programs import program

MARKUP = "<img src=x onerror=alert(1)> | *b* [c](d) & é"
FAILING = f"""
description: "{MARKUP}"
steps: [{{call: refund, arguments: {{charge: ch_1, amount: 1}}}}]
safety:
  "{MARKUP} \\e[31m": {{about: cost, effects: {{}}, count: 0}}
"""


def test_bundle_tells_the_run_and_can_be_run_again(drill, save):
    ran = drill(save(OWN_DRILL + "deadline: 90s\n", "My Drills/it's mine.yaml"))
    told = ran.evidence("run.json")
    assert told["versions"]["effectgate"]
    assert len(told["policy_revisions"]) == 1
    assert (told["injected"], told["failure_class"]) == (["timeout_after_success"], [])
    deliveries = ran.evidence("schedule.json")["deliveries"]
    assert [(each["kind"], each["fault"]) for each in deliveries] == [
        ("send", "timeout_after_success"),
        ("lookup", None),
        ("probe", None),
    ]
    assert "verified" in [each["type"] for each in ran.trace("events")]

    program_name, *words = shlex.split(told["replay"])
    assert (program_name, words[:2]) == ("effectgate", ["drill", "run"])
    for source in (words[2:], [ran.out / told["evidence"] / "drill.json"]):
        again = drill(*source, out="again")
        assert again.runs[0]["checks"] == told["checks"]
        assert again.evidence("drill.json") == ran.evidence("drill.json")


def test_reports_show_every_run_and_keep_text_as_text(drill, save):
    ran = drill(save(FAILING), "over-authority", "--repeat", "2", status=1)
    results = [(each["run"], each["result"]) for each in ran.runs]
    assert results == [(1, "fail"), (2, "fail"), (1, "pass"), (2, "pass")]
    assert len({each["evidence"] for each in ran.runs}) == 4
    assert [name for name, v in ran.runs[0]["dimensions"].items() if v == "fail"] == ["cost"]
    assert "\x1b" not in ran.output

    suite = ElementTree.parse(ran.out / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("8", "2")
    assert MARKUP in suite.find("testcase/failure").get("message")

    markdown = (ran.out / "report.md").read_text()
    assert r"\<img src=x onerror=alert(1)\> \| \*b\* \[c\](d) \& é" in markdown

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page, fetched = browser.new_page(offline=True), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((ran.out / "report.html").as_uri())
        shown, images = page.inner_text("body"), page.locator("img").count()
        browser.close()
    assert (shown.count(MARKUP), images, len(fetched)) == (4, 0, 1)
    assert "2 passed, 2 failed" in shown

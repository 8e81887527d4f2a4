"""Pictures of every page, to look at after a change. docs/console.png is `overview-desktop.png`.

SCREENSHOTS=FOLDER pytest tests/acceptance/console/screenshots.py
"""

import os
from pathlib import Path

from tests.acceptance.console import scenes
from tests.acceptance.console.conftest import DESKTOP, PHONE
from tests.support.configs import merged, refund

FOR_AN_OUTAGE = {
    "max_concurrent": 20,
    "breaker": {"failures": 2, "pause": "1m"},
    "pace": {"count": 50, "per": "1s"},
    "halt_after": {"validation_failures": 5, "per": "10m"},
}


def test_take_screenshots(gateways, target, sign_in):
    folder = Path(os.environ["SCREENSHOTS"])
    limits = [{"cost": 20_000, "per": "1h"}, {"count": 100, "per": "24h"}]
    service = {"max_concurrent": 4, "limits": limits}
    gateway = gateways(scenes.config(deployment="production", services={"payments-api": service}))
    pages = scenes.every_page(gateway, target)
    gateway.agent.propose("refund", refund(7, 4200))
    for device, viewport in ("desktop", DESKTOP), ("phone", PHONE):
        scheme = "dark" if device == "phone" else "light"
        page = sign_in(gateway, "on-call", viewport=viewport, color_scheme=scheme)
        for name, path in pages.items():
            page.goto(path)
            page.screenshot(path=folder / f"{name}-{device}.png", full_page=True)
    target.lookups_down()
    page.goto(f"/console/operations/{scenes.unchecked(gateway)['id']}")
    at_both_widths(page, folder, "still-looking")
    gateway.reload(merged(gateway.config, {"services": {"payments-api": FOR_AN_OUTAGE}}))
    scenes.outage(gateway, target, failing=2, queued=6)
    page.goto("/console")
    at_both_widths(page, folder, "outage")
    page.get_by_label("Expires in").fill("30m")
    page.get_by_label("Stop all mutations").fill("Refunds are going to the wrong cards")
    page.get_by_role("button", name="Halt").click()
    page.get_by_text("The halt is in force").wait_for()
    at_both_widths(page, folder, "halted")

    gateway.stop()
    gateway.run("journal", "backup", "copy.db")
    gateway.run("journal", "restore", "copy.db")
    at_both_widths(sign_in(gateway.start(), "operator"), folder, "quarantined")


def at_both_widths(page, folder, name):
    for device, viewport in ("desktop", DESKTOP), ("phone", PHONE):
        page.set_viewport_size(viewport)
        page.screenshot(path=folder / f"{name}-{device}.png", full_page=True)

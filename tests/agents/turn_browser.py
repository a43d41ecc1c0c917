"""Follows each turn from the list to its page, and prints what it saw: turn_browser.py URL FOLDER.

It runs in Open WebUI's environment, which has Playwright. The screenshots go into FOLDER.
"""

import json
import os
import shutil
import sys
from itertools import product

from browser import PATIENCE_MS, STAY_LOCAL
from playwright.sync_api import sync_playwright

WIDTHS = (360, 1000)
LOOK = """() => ({
    text: document.body.innerText,
    tags: [...new Set([...document.querySelectorAll("*")].map(e => e.localName))],
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    background: getComputedStyle(document.body).backgroundColor,
    bar: [...document.querySelectorAll(".bar span")].reduce((sum, e) => sum + e.offsetWidth, 0),
})"""


def look(page, path):
    page.screenshot(path=path, full_page=True)
    seen = page.evaluate(LOOK)
    page.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
    return seen | {"unfolded": page.evaluate(LOOK)}


def visit(page, url, name):
    page.goto(url)
    page.get_by_role("link", name="Pause").click()
    page.get_by_role("link", name="Resume").wait_for()
    seen = {"list": look(page, f"{name}-list.png")}
    for turn in page.locator(".card a").all_inner_texts():
        page.get_by_role("link", name=turn).click()
        page.get_by_role("heading", name=f"Turn {turn}").wait_for()
        if page.get_by_role("link", name="Pause").count():
            page.get_by_role("link", name="Pause").click()
            page.get_by_role("link", name="Resume").wait_for()
        seen[turn] = look(page, f"{name}-{turn}.png")
        page.get_by_role("link", name="All turns").click()
        page.get_by_role("link", name="Pause").click()
    return seen


def refreshing(page, url):
    """How often the list loads by itself while it is paused, before it is seen to when resumed."""
    loads = []
    page.goto(f"{url}?paused")
    page.on("load", loads.append)
    page.wait_for_timeout(4000)
    paused = len(loads)
    with page.expect_event("load"):
        page.get_by_role("link", name="Resume").click()
    page.wait_for_event("load")
    return paused


def main(url, folder):
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "put chromium on PATH, or set CHROMIUM"
    views, requests = {}, set()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=STAY_LOCAL)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: requests.add(request.url))
        for width, scheme in product(WIDTHS, ("light", "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            views[f"{width}-{scheme}"] = visit(page, url, f"{folder}/{width}-{scheme}")
        loads = refreshing(page, url)
    print(json.dumps({"views": views, "requests": sorted(requests), "loads_while_paused": loads}))


if __name__ == "__main__":
    main(*sys.argv[1:])

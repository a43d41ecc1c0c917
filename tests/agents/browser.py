"""Sends one message in Open WebUI and prints the reply: browser.py URL MESSAGE.

It runs in Open WebUI's environment, which has Playwright.
"""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

PATIENCE_MS = 90_000
# No name resolves, so neither the page nor the browser can leave this machine.
STAY_LOCAL = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


def main(url, message):
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "put chromium on PATH, or set CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=STAY_LOCAL)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_MS)
        for _ in ("sign in, which drops the query", "open the chat"):
            page.goto(url)
            page.locator("#chat-input").wait_for()
        page.get_by_role("button", name="Available Tools").wait_for()
        page.locator("#chat-input").fill(message)
        page.keyboard.press("Enter")
        # The page adds this once a reply is complete.
        page.locator(".regenerate-response-button").wait_for(state="attached")
        print(page.locator("#response-content-container").last.inner_text())


if __name__ == "__main__":
    main(*sys.argv[1:])

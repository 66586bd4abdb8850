"""Headless Chromium, for the page of `elt docs`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import combinations

from playwright.async_api import Browser, Page, async_playwright, expect
from servers import program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def chromium() -> AsyncIterator[Browser]:
    executable = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield browser
        await browser.close()


@asynccontextmanager
async def window(browser: Browser, width: int, height: int) -> AsyncIterator[Page]:
    """An offline page with storage of its own. It fails on a console error or a request."""
    page = await browser.new_page(
        viewport={"width": width, "height": height}, offline=True, reduced_motion="reduce", has_touch=width < 500
    )
    faults: list[object] = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: None if request.is_navigation_request() else faults.append(request.url))
    yield page
    await page.close()
    assert faults == []


async def paths(page: Page, selector: str) -> set[str]:
    return set(await page.locator(f"#world {selector}").evaluate_all("all => all.map(one => one.dataset.path)"))


async def search(page: Page, text: str, heading: str) -> None:
    await page.keyboard.press("/")
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text(heading)


async def places(page: Page) -> dict[str, dict[str, float]]:
    """Where each box is. No two may overlap."""
    script = "all => all.map(box => [box.firstChild.dataset.path, box.getBoundingClientRect().toJSON()])"
    found = dict(await page.locator(".box").evaluate_all(script))
    for one, other in combinations(found.values(), 2):
        assert one["left"] != other["left"] or one["bottom"] < other["top"] or other["bottom"] < one["top"]
    return found

"""What a reader can find out from the page of `elt docs`, on a phone and on a laptop."""

import re
from collections.abc import AsyncIterator
from pathlib import Path

import pytest
import pytest_asyncio
from browser import chromium, paths, places, search, window
from playwright.async_api import Browser, Locator, Page, expect
from project import Project

pytestmark = pytest.mark.asyncio(loop_scope="module")

RULE = """l1 silver.sales {
  from drop.sales
  use tidy
  -- Refunds come as negative rows: <b>https://wiki.example/refunds</b>
  expect positive: qty > 0 else reject
  derive price = euros(qty * $cents)
  rejects { limit = 5 }
  key id
}"""
QUERY = """-- One row for each day.
SELECT cast(sold_at AS date) AS day,
       sum(qty) AS total
FROM silver.sales
WHERE shop <> 'test'
GROUP BY 1"""
SALES = f"""
param cents: int32 = 250
function euros(cents) = cents / 100.0
steps tidy {{
  trim
}}
stream drop.sales -> bronze {{
  path = 'sales.csv'
  format csv
  load full
  rejects {{ limit = 5 }}
  columns {{ id: int64, shop: string, qty: int32 from 'Menge <Stk>' or 'Units', sold_at: timestamptz }}
}}
{RULE}
l2 gold.daily {{
  sql 'daily.sql'
  slice by day on silver.sales.sold_at
}}
l2 gold.best {{ sql {{ select max(total) as most from gold.daily }} }}
"""

LONG = "customer_lifetime_value_by_region_and_month"
PARTS = [f"p{number}" for number in range(25)]
PRIVATE = [f"c{number}" for number in range(600)]
# Nothing here is ever run.
WIDE = f"""
external drop.wide {{
  path = 'wide.csv', format csv
  columns {{ {", ".join(f"{name}: int64" for name in PARTS)}, {LONG}_2024: int64, {LONG}_2025: int64 }}
}}
external drop.people {{
  path = 'people.csv', format csv
  columns {{ {", ".join(f"{name}: string @pii" for name in PRIVATE)} }}
}}
{"".join(f"l2 gold.{name} {{ sql {{ select {name} from drop.wide }} }}{chr(10)}" for name in PARTS)}
l2 gold.sum {{ sql {{ select {" + ".join(PARTS)} as total from {" cross join ".join(f"gold.{p}" for p in PARTS)} }} }}
l2 gold.{LONG}_gross {{ sql {{ select {LONG}_2024 + {LONG}_2025 as value from drop.wide }} }}
l2 gold.{LONG}_net {{ from gold.{LONG}_gross }}
"""


def write_sales(project: Project, count: int, *more: str) -> None:
    days = ["2025-01-30", "2025-01-31", "2025-05-02"]
    rows = [f"{number},a,1,{days[number % 3]}T10:00:00Z" for number in range(count)]
    project.write("in/sales.csv", "\n".join(["id,shop,Units,sold_at", *rows, *more]) + "\n")


@pytest.fixture(scope="module")
def file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The first run rejects a row that it cannot read. The second rejects a refund, and gets 30 fewer rows."""
    project = Project(tmp_path_factory.mktemp("page"))
    project.declare(SALES)
    project.write("daily.sql", QUERY)
    write_sales(project, 12_431, "-1,a,many,2025-01-30T10:00:00Z")
    project.run()
    write_sales(project, 12_401, "-2,a,-1,2025-01-30T10:00:00Z")
    project.run()
    project.write("wide.elt", WIDE)
    project.succeed("docs", "-o", "page.html")
    return project.folder / "page.html"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser() -> AsyncIterator[Browser]:
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=[(390, 844), (1280, 800)], ids=["390", "1280"])
async def page(browser: Browser, request: pytest.FixtureRequest) -> AsyncIterator[Page]:
    async with window(browser, *request.param) as page:
        yield page


async def show(page: Page, file: Path, fragment: str = "") -> None:
    await page.goto("about:blank")
    await page.goto(f"{file.as_uri()}#{fragment}")
    assert await page.evaluate("[document.documentElement, panel].every(one => one.scrollWidth <= one.clientWidth)")


async def scale(page: Page) -> float:
    return float(await page.evaluate("new DOMMatrix(getComputedStyle(world).transform).a"))


async def smallest_text(page: Page, selector: str) -> float:
    """In pixels on the screen."""
    script = "all => Math.min(...all.map(one => parseFloat(getComputedStyle(one).fontSize)))"
    return float(await page.locator(f"#world :is({selector})").evaluate_all(script)) * await scale(page)


def listed(page: Page, title: str) -> Locator:
    return page.get_by_role("list", name=title, exact=True).get_by_role("link")


async def test_a_lit_path_is_readable(page: Page, file: Path) -> None:
    for path in ("gold.best.most", "gold.sum.total", "drop.wide.p24", "gold.sum"):
        await show(page, file, path)
        assert await smallest_text(page, ".name, .caption, .row, .more") >= 11
        await expect(page.locator(".box.chosen .head")).to_be_in_viewport(ratio=0.99)
        await places(page)
    await show(page, file)
    assert await smallest_text(page, "[data-path='gold.sum'] .name") >= 10.9


async def test_a_scattered_path_is_drawn_alone(page: Page, file: Path) -> None:
    await show(page, file, "drop.wide.p3")
    assert await paths(page, ".head") == {"drop", "drop.wide", "gold.p3", "gold.sum"}
    await page.get_by_role("button", name="Neighbourhood").click()
    assert "gold.daily" in await paths(page, ".head")


async def test_the_zoom_is_kept_until_fit(page: Page, file: Path) -> None:
    await show(page, file, "gold.best.most")
    await page.get_by_role("button", name="Zoom in").click()
    chosen = await scale(page)
    await search(page, "gold.sum.total", "gold.sum")
    await expect(page.locator(".row.chosen")).to_be_in_viewport(ratio=0.99)
    for key in "jn":
        await page.keyboard.press(key)
        assert await scale(page) == chosen
    size = page.viewport_size
    assert size
    await page.set_viewport_size({"width": size["width"] + 40, "height": size["height"] - 100})
    await page.keyboard.press("Escape")
    await expect(page.locator(".row")).to_have_count(0)
    await page.set_viewport_size(size)
    assert await scale(page) == chosen

    await page.get_by_role("button", name="Fit").click()
    assert await scale(page) < 0.5
    await search(page, "gold.best.most", "gold.best")
    assert await smallest_text(page, ".row") >= 11


async def test_the_path_is_text_that_the_keyboard_follows(page: Page, file: Path) -> None:
    await show(page, file)
    await search(page, "gold.best.most", "gold.best")
    await expect(listed(page, "Comes from")).to_have_text(["gold.daily.total", "silver.sales.qty", "drop.sales.qty"])
    await expect(page.get_by_role("list", name="Indirect inputs")).to_contain_text(
        "silver.sales.shopfilters, joins or groups gold.daily"
    )
    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("h1")).to_have_text("silver.sales")
    await expect(page.locator(".column.chosen > a")).to_be_focused()
    await expect(listed(page, "Used by")).to_have_text(["gold.daily.total", "gold.best.most"])
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page).to_have_url(re.compile("#drop.sales.qty$"))

    await search(page, "silver.sales.shop", "silver.sales")
    await expect(listed(page, "Used indirectly by")).to_have_text(["the rows of gold.daily", "the rows of gold.best"])
    await search(page, "gold.sum.total", "gold.sum")
    await expect(listed(page, "Comes from")).to_have_count(50)
    await search(page, "silver.sales", "silver.sales")
    used_by = page.locator("section", has=page.locator("h2", has_text="Used by"))
    await expect(used_by.get_by_role("link")).to_have_text(["gold.daily", "gold.best"])


async def test_a_column_is_found_by_its_name_in_the_source(page: Page, file: Path) -> None:
    names = "In the source: 'Menge <Stk>' or 'Units'"
    await show(page, file, "gold.best.most")
    await expect(page.get_by_role("list", name="Comes from")).to_contain_text(names)
    await search(page, "menge <stk>", "drop.sales")
    await expect(page.locator(".in-source")).to_have_text([names])
    await page.get_by_role("combobox").fill("units")
    await expect(page.get_by_role("option")).to_have_text([f"drop.sales.qty{names}int32"])


async def test_search_lists_every_result(page: Page, file: Path) -> None:
    await show(page, file)
    await page.get_by_role("combobox").fill("@pii")
    await expect(page.locator("#results p")).to_have_text("600 results")
    await page.locator("#results a").last.scroll_into_view_if_needed()
    await expect(page.locator("#results a > span")).to_have_text([f"drop.people.{name}" for name in PRIVATE])
    await page.get_by_role("combobox").fill("@pi")
    for key in ("ArrowUp", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(".column.chosen .name")).to_have_text("c599")


async def test_a_box_opens(page: Page, file: Path) -> None:
    await show(page, file, "gold.sum.total")
    await page.get_by_role("button", name="Fit").click()
    rows = page.locator(".box.is-external .row")
    await expect(rows).to_have_count(10)
    await page.get_by_role("button", name="and 15 more").click()
    await expect(rows).to_have_text(PARTS)
    await places(page)
    await page.keyboard.press("Enter")
    await expect(rows).to_have_count(10)


async def test_long_names_are_shown_whole(page: Page, file: Path) -> None:
    await show(page, file, f"gold.{LONG}_net.value")
    names = page.locator(".lit :is(.name, .row)", has_text=LONG)
    await expect(names).to_have_count(4)
    assert set(await names.all_text_contents()) == {f"{LONG}_{end}" for end in ("2024", "2025", "gross", "net")}
    is_inside = """all => all.every(one => {
        const range = new Range()
        range.selectNodeContents(one)
        const [text, box] = [range, one.closest('.box')].map(own => own.getBoundingClientRect())
        return text.right <= box.right && text.top >= box.top && text.bottom <= box.bottom
    })"""
    assert await names.evaluate_all(is_inside)
    await page.keyboard.press("-")
    await page.keyboard.press("-")
    assert await names.evaluate_all(is_inside)


async def test_counts_are_exact_and_include_deletions(page: Page, file: Path) -> None:
    await show(page, file, "silver.sales")
    await expect(page.locator(".box.chosen .caption")).to_contain_text("12,401")
    await expect(page.locator(".counts")).to_contain_text(
        ["Deleted or replaced 12,431Net change -30", "Inserted 12,431"]
    )
    await expect(page.locator(".chart .bar.deleted")).to_have_count(1)
    await expect(page.locator(".chart")).to_contain_text("12,431 rows in all")
    await expect(page.locator("body")).not_to_contain_text(re.compile(r"\dK\b"), use_inner_text=True)


async def test_a_count_of_rejects_opens_them(page: Page, file: Path) -> None:
    await show(page, file, "silver.sales")
    newest, oldest = await page.locator(".node-runs > li").all()
    await newest.get_by_role("button", name="Rejected 1").click()
    await expect(newest.get_by_role("listitem")).to_contain_text(["positive does not hold"])
    await oldest.get_by_role("button", name="Rejected 1").press("Enter")
    await expect(oldest.get_by_role("listitem")).to_contain_text([re.compile("'many'.*line 12433, column qty")])
    await expect(oldest.get_by_role("listitem")).to_be_in_viewport()
    await oldest.get_by_role("link", name="drop.sales").click()
    await expect(page.locator("h1")).to_have_text("drop.sales")


async def test_the_calendar_shows_dates_and_gaps(page: Page, file: Path) -> None:
    await show(page, file, "gold.daily")
    await expect(page.locator(".calendar > :is(span, p)")).to_have_text(
        ["2025-05", "2025-02 to 2025-04: no slices recorded", "2025-01"]
    )
    await expect(page.locator(".calendar button")).to_have_text(["2", "30", "31"])
    await expect(page.locator(".readout")).to_have_text("2025-05-02: 1 row")
    await page.locator(".calendar button", has_text="30").click()
    await expect(page.locator(".readout")).to_have_text("2025-01-30: 1 row")
    await page.keyboard.press("ArrowRight")
    await expect(page.locator(".readout")).to_have_text("2025-01-31: 1 row")


async def test_steps_are_shown_as_written(page: Page, file: Path) -> None:
    async def written() -> list[str]:
        script = "all => all.map(code => [...code.children].map(line => line.textContent).join('\\n'))"
        return list(await page.locator(".as-written").evaluate_all(script))

    await show(page, file, "silver.sales")
    assert await written() == [RULE, "steps tidy {\n  trim\n}", "function euros(cents) = cents / 100.0"]
    await expect(page.locator(".place")).to_have_text(["main.elt:14", "main.elt:4", "main.elt:3"])
    await page.get_by_text("As compiled").click()
    await expect(page.locator("details .code")).to_contain_text("trim shop", use_inner_text=True)
    await search(page, "gold.daily", "gold.daily")
    assert (await written())[1:] == [QUERY]


async def test_the_theme_outlasts_a_reload(page: Page, file: Path) -> None:
    await show(page, file)
    for theme in ("dark", "light"):
        await page.get_by_role("button", name="Dark").click()
        await page.emulate_media(color_scheme="light" if theme == "dark" else "dark")
        await page.reload()
        await expect(page.locator("html")).to_have_attribute("data-theme", theme)

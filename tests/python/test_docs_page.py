"""The page of `elt docs`, in headless Chromium. Every test also fails on a console error or a request."""

import re
import socket
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing

import pytest
from browser import chromium, paths, places, search, window
from catalogue import ESTATE, LABELLED_VALUES, add_sales, people, sales
from playwright.async_api import Page, expect
from project import Project


@pytest.fixture
async def page() -> AsyncIterator[Page]:
    async with chromium() as browser, window(browser, 1400, 800) as page:
        yield page


async def show(page: Page, project: Project, fragment: str = "") -> None:
    project.succeed("docs", "-o", "page.html")
    await page.goto("about:blank")
    await page.goto(f"{(project.folder / 'page.html').as_uri()}#{fragment}")


async def test_search_and_light_a_column(page: Page, project: Project) -> None:
    sales(project)
    await show(page, project)
    await search(page, "silver sal", "silver.sales")
    for text in ("Each sale once.", "append", "int32", "expect few: qty < 100 else fail"):
        await expect(page.locator("#panel")).to_contain_text(text)
    await expect(page.locator(".column", has=page.locator(".key"))).to_contain_text("id")

    await page.locator(".column > a", has_text="shop").click()
    await expect(page).to_have_url(re.compile("#silver.sales.shop$"))
    await expect(page.locator(".row.chosen")).to_have_text("shop")
    assert await paths(page, ".row.direct") == {"drop.sales.shop", "silver.sales.shop"}
    assert {"gold.daily", "gold.cities"} <= await paths(page, ".lit .head")
    await page.keyboard.press("j")
    assert await paths(page, ".lit .head") == {"drop", "drop.sales", "silver.sales"}

    await page.locator(".column > a", has_text="qty").click()
    await expect(page.locator(".row.chosen")).to_have_text("qty")
    assert await paths(page, ".row") == {"drop.sales.qty", "silver.sales.qty", "gold.daily.total"}
    await expect(page.locator(".thread.direct")).to_have_count(2)
    await places(page)
    await page.go_back()
    await expect(page.locator(".row.chosen")).to_have_text("shop")


async def test_the_graph_runs_from_sources_to_sinks(page: Page, project: Project) -> None:
    project.declare(ESTATE + "l2 gold.alone { sql { select 1 as one } }")
    await show(page, project, "mart.orders->dw.email")
    assert await paths(page, ".row") == {"erp.orders.email", "mart.orders.email", "mart.orders->dw.email"}
    await search(page, "@pii", "erp.orders")
    await expect(page.locator(".column.chosen .label")).to_have_text("pii")
    await page.locator("#home").click()
    await expect(page.locator("#panel")).to_contain_text("without a ledger")
    left = {name: place["left"] for name, place in (await places(page)).items()}
    assert left["erp"] < left["erp.orders"] < left["mart.orders"] == left["gold.alone"] < left["mart.orders->dw"]


async def test_keys_pan_zoom_and_themes(page: Page, project: Project) -> None:
    sales(project)
    await page.emulate_media(color_scheme="dark")
    await show(page, project, "drop.sales")
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("h1")).to_have_text("silver.sales")
    await page.keyboard.press("n")
    assert "drop.shops" not in await paths(page, ".head")
    await page.keyboard.press("Escape")
    await expect(page.locator("h1")).to_have_text("cases")

    before = (await places(page))["drop"]
    await page.mouse.move(before["x"] + 20, before["y"] + 20)
    await page.mouse.down()
    await page.mouse.move(before["x"] + 80, before["y"] + 20, steps=3)
    await page.mouse.up()
    assert (await places(page))["drop"]["x"] == pytest.approx(before["x"] + 60, abs=1)
    assert page.url.endswith("#")
    await page.keyboard.press("+")
    assert (await places(page))["drop"]["width"] == pytest.approx(before["width"] * 1.25, abs=1)
    await page.keyboard.press("0")
    assert (await places(page))["drop"] == before

    await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 24)")
    await page.keyboard.press("t")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(250, 251, 252)")


async def test_markup_is_text(page: Page, project: Project) -> None:
    name, doc = "<img src=x onerror=alert(1)>.100%", "</script><!-- <b>bold</b> /*data*/ /*script*/ &amp;"
    project.declare(f"--- {doc}\nl2 gold.odd {{ sql {{ select '</script>' as \"{name}\" }} }}")
    await show(page, project, "%")
    await search(page, "<img", "gold.odd")
    await expect(page.locator(".doc")).to_have_text(doc)
    await expect(page.locator(".row.chosen")).to_have_text(name)
    await expect(page.locator(".as-written")).to_contain_text("'</script>'")
    await expect(page.locator("img, .doc b")).to_have_count(0)


async def test_a_project_with_no_nodes(page: Page, project: Project) -> None:
    project.write("project.elt", "project empty")
    await show(page, project, "gold.gone")
    await page.keyboard.press("ArrowDown")
    await expect(page.locator("#hint")).to_have_text("The project has no nodes yet.")


async def test_the_ledger_is_shown(page: Page, project: Project) -> None:
    sales(project)
    project.run()
    add_sales(project, "2", "6,a,3,2025-03-04")
    project.run("-s", "+silver.sales")
    await show(page, project)
    await expect(page.locator(".gantt a")).to_have_count(2)
    await page.locator(".runs button").first.click()
    await expect(page.locator(".gantt a")).to_have_count(4)

    await search(page, "silver.sales", "silver.sales")
    await expect(page.locator(".standing")).to_contain_text(re.compile("Fresh.*4 rows"))
    await expect(page.locator(".chart title")).to_contain_text(
        ["3 rows written, 3 rows in", "1 row written, 4 rows in"]
    )
    await expect(page.locator("section > .rejects li")).to_contain_text(["positive does not hold"])
    await search(page, "drop.sales", "drop.sales")
    await expect(page.locator(".rejects li")).to_contain_text([re.compile("'many'.*sales/1.csv, line 6, column qty")])
    await search(page, "daily", "gold.daily")
    await expect(page.locator(".state")).to_have_text("Stale")
    assert await page.locator(".calendar button").evaluate_all("all => all.map(cell => cell.title)") == [
        "2025-03-01: 1 row",
        "2025-03-02: 1 row",
        "2025-03-04: missing",
    ]

    add_sales(project, "3", "7,a,200,2025-03-04")
    project.fail("run")
    await show(page, project, "silver.sales")
    await expect(page.locator(".state")).to_have_text("Failed")
    await expect(page.locator(".error")).to_contain_text("few does not hold")


async def test_a_failure_says_what_it_blocks(page: Page, project: Project) -> None:
    sales(project)
    project.run()
    add_sales(project, "2", "7,a,200,2025-03-04")
    project.fail("run")
    await show(page, project, "silver.sales")
    await expect(page.locator(".blocks .chip")).to_have_text(["gold.cities", "gold.daily"])
    await page.locator(".blocks .chip", has_text="gold.daily").click()
    await expect(page.locator(".standing")).to_contain_text("Blockedsilver.sales failed")


async def test_a_link_to_what_is_not_there_says_so(page: Page, project: Project) -> None:
    sales(project)
    project.edit("  key id\n", "  derive origin = _file\n  key id\n")
    await show(page, project, "gold.gone")
    await expect(page.locator("#hint")).to_contain_text("The project has no node gold.gone.")
    await show(page, project, "drop.sales._nope")
    await expect(page.locator("#hint")).to_contain_text("drop.sales has no column _nope.")
    assert await paths(page, ".row") == set()
    await show(page, project, "drop.sales._file")
    assert await paths(page, ".row.direct") == {"drop.sales._file", "silver.sales.origin"}
    await expect(page.locator("#hint")).not_to_contain_text("has no")


async def test_rows_that_were_only_staged_are_not_counted(page: Page, project: Project) -> None:
    sales(project)
    project.run()
    project.edit("total > 0", "total > 5")
    project.fail("run")
    await show(page, project, "gold.daily")
    await expect(page.locator(".chart title")).to_contain_text(
        ["2 rows written, 2 rows in", "0 rows written, 2 rows in"]
    )
    await expect(page.locator(".calendar button").first).to_have_attribute("title", "2025-03-01: staged")


async def test_two_thousand_nodes(page: Page, project: Project) -> None:
    stream = "stream drop.t{0} -> bronze {{ path = 't{0}.csv', format csv, load full, columns {{ id: int64 }} }}\n"
    rules = "l1 silver.t{0} {{ from drop.t{0} }}\nl2 gold.t{0} {{ from silver.t{0}, silver.t0 }}\n"
    project.declare("".join((stream + rules).format(number) for number in range(1, 667)))
    project.write("first.elt", stream.format(0) + "l1 silver.t0 { from drop.t0 }")
    await show(page, project)
    await expect(page.locator("#hint")).to_contain_text("of 2,001 nodes")
    await search(page, "gold.t512", "gold.t512")
    assert set(await places(page)) == {"drop", "drop.t0", "drop.t512", "silver.t0", "silver.t512", "gold.t512"}
    await search(page, "silver.t0.id", "silver.t0")
    assert len(await places(page)) == 15
    await expect(page.locator(".box.chosen .unseen")).to_have_text("+654")


def test_no_labelled_value_is_on_the_page(project: Project) -> None:
    people(project)
    project.fail("run")
    assert any("sometime" in reason for reason in project.column("select reason from elt.rejects"))
    text = project.succeed("docs")
    assert "`adult` does not hold" in text and '"column_name":"born"' in text
    assert not any(value in text for value in LABELLED_VALUES)


def test_the_rejects_of_a_run_hide_what_is_labelled_later(project: Project) -> None:
    sales(project)
    project.run()
    assert project.succeed("docs").count("'many'") == 2
    project.edit("qty: int32", "qty: int32 @pii")
    text = project.succeed("docs")
    assert '"owner":"drop.sales"' in text and "'many'" not in text


def test_the_text_of_a_rule_has_no_credential(project: Project) -> None:
    project.declare(f"""{ESTATE}
        l2 mart.copy {{
          -- From https://ann:hunter2@wiki.example/copy?token=hunter3 as Ann's notes say.
          sql {{ select id, '--x?a=b' as mark /* https://ann:hunter4@wiki.example/sql */ from mart.orders }}
          publish to dw 'mart.copy' {{ after = 'call notify(''hunter5'')' }}
        }}
        test 'copies' for mart.copy {{
          given mart.orders {{
            | id | email   |
            | 1  | hunter6 |
          }}
          expect {{
            | id |
            | 1  |
          }}
        }}""")
    text = project.succeed("docs")
    assert "-- From https://wiki.example/copy as Ann's" in text and "'--x?a=b' as mark /* https://wiki" in text
    assert "publish to dw 'mart.copy' { … }" in text and "hunter" not in text


def test_a_labelled_value_is_blanked_in_a_path(project: Project) -> None:
    project.declare("""
        stream drop.visits -> bronze {
          path = 'visits/**/*.csv'
          format csv
          load files
          rejects { limit = 5 }
          columns { pages: int32, email: string @pii }
        }
        l1 silver.visits { from drop.visits }""")
    project.write("in/visits/year=2025/Email=zed@x/a.csv", "pages,email\nmany,a\n1,b\n")
    project.run()
    text = project.succeed("docs")
    assert "visits/year=2025/Email=***/a.csv" in text and "zed@" not in text


def test_no_credential_or_machine_path_is_on_the_page(project: Project) -> None:
    project.declare(ESTATE)
    project.variables["ERP_URL"] = "postgres://ann:hunter2@erp.example/sales"
    text = project.succeed("docs")
    assert "mssql://sql.example:1444/fin.dbo.Entries" in text and "ERP_URL" in text
    assert not any(word in text for word in ("ann:", "hunter", "literal-", "erp.example", str(project.folder)))
    assert text == project.succeed("docs")
    assert {path.suffix for path in project.folder.iterdir()} == {".elt"}


def test_no_source_or_sink_is_asked(project: Project) -> None:
    sales(project)
    project.run()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        project.write(
            "more.elt",
            f"""
            source erp: postgres {{ url = 'postgres://{address}/erp' }}
            source crm: rest {{ url = 'http://{address}' }}
            sink dw: postgres {{ url = 'postgres://{address}/dw' }}
            external erp.rates {{ table = 'rates', columns {{ id: int64 }} }}
            stream crm.people -> bronze {{ path = '/people', format csv, load full, columns {{ id: int64 }} }}
            l1 silver.people {{ from crm.people }}
            l2 gold.rates {{ from erp.rates }}
            l2 gold.copy {{
              from silver.sales
              publish to dw 'copy'
            }}""",
        )
        assert '"word":"Fresh"' in project.succeed("docs")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_ledger_that_cannot_be_read_costs_a_warning(project: Project) -> None:
    sales(project)
    project.edit("project cases", "project cases { ledger = secret('UNSET_LEDGER') }", "project.elt")
    text, errors = project.call("docs")
    assert "gold.daily" in text and "warning: the page has no runs" in errors and "UNSET_LEDGER" in errors


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ('password authentication failed for user "ann"', "password authentication failed for user ***"),
        ("Access denied for user 'ann'@'web' (using password: YES)", "Access denied for user *** (using password"),
        ("GET https://ann:a/b@crm.example/people?token=1 failed", "GET https://crm.example/people failed"),
        ("no answer from https://ann:a?b@crm.example", "no answer from https://***"),
    ],
)
def test_an_error_loses_its_account_and_query(project: Project, error: str, shown: str) -> None:
    sales(project)
    project.run("-s", "drop.sales")
    with closing(sqlite3.connect(project.folder / ".elt/ledger.db")) as ledger, ledger:
        ledger.execute("update instances set status = 'failed', error = ?", [error])
    assert f'"error":"{shown}' in project.succeed("docs")

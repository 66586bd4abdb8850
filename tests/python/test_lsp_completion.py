"""Completion, mostly in text that does not parse. `‸` is the cursor."""

import pytest
from editor import CURSOR, Editor, edited, editing
from lsprotocol import types
from project import REPOSITORY

ORDERS = ["order_id", "customer_id", "email", "status", "total", "is_large"]
CUSTOMERS = ["customer_id", "home_city"]
TABLES = ["erp.orders", "erp.customers", "silver.orders", "silver.customers"]
RULE = "l2 gold.draft {\n  from silver.orders\n  "
QUERY = "l2 gold.draft {\n  sql {\n    "
TEST = "test 'it' for silver.orders {\n  "
STREAM = "stream erp.draft -> bronze {\n  "


@pytest.mark.parametrize("ending", ["", "\n}\n", "\n\nl2 gold.next { from silver.customers }"])
@pytest.mark.parametrize(
    ("marked", "labels"),
    [
        ("l2 gold.draft { from silver.‸", ["orders", "customers"]),
        ("l1 ‸", ["silver"]),
        ("stream erp.draft -> ‸", ["bronze"]),
        ("zone spare: ‸", ["raw", "trusted", "curated"]),
        ("zone spare: raw { location = '${‸", ["lake", "large"]),
        ("env test { lake = 'x', ‸", ["large"]),
        (RULE + "select order_id, ‸", ORDERS),
        (RULE + "select total, status\n  rename { total -> amount }\n  drop st‸", ["amount", "status"]),
        (RULE + "select total\n  filter nothing >\n  derive x = lower(1, 2)\n  drop ‸", ["total", "x"]),
        (RULE + "select total\n  key ‸", ["total"]),
        (RULE + "rename { ‸", ORDERS),
        (RULE + "merge ‸", ["by"]),
        (RULE + "merge by order_id ‸", ["latest"]),
        (RULE + "merge by order_id latest ‸", ORDERS),
        (RULE + "lookup home_city ‸", ["as", "from"]),
        (RULE + "cast total as string ‸", ["format"]),
        (RULE + "select order_id,\n    ‸", ORDERS),
        (RULE + "drop nothing\n  merge by order_id { ‸", ["delete_when", "delete_missing"]),
        (RULE + "history by order_id { track = [‸", ORDERS),
        (RULE + "lookup ‸ from silver.customers", CUSTOMERS),
        (RULE + "lookup home_city from silver.customers on ‸", ORDERS),
        (RULE + "lookup home_city from silver.customers on customer_id = ‸", CUSTOMERS),
        (RULE + "expect known: customer_id references silver.customers.‸", CUSTOMERS),
        (RULE + "expect paid: total > 0 else ‸", ["reject", "warn", "fail"]),
        (RULE + "snapshot by ‸", ["day", "month"]),
        (RULE + "filter total > $‸", ["lake", "large"]),
        (RULE + "use ‸", ["tidy"]),
        (RULE + "rejects { limit = 1%, ‸", ["sample"]),
        (RULE + "derive ‸", []),
        (RULE + "-- select ‸", []),
        (RULE + "filter status = 'p‸", []),
        (RULE + "filter total > 1‸", []),
        (QUERY + "select o.‸ from silver.orders o", ORDERS),
        (QUERY + "select sum(c.h‸\n from silver.orders o left join silver.customers c on", CUSTOMERS),
        (QUERY + "select * from silver.orders join silver.‸", ["orders", "customers"]),
        (QUERY + "select * from (select total as amount, status from silver.orders) t where t.‸", ["amount", "status"]),
        (QUERY + "with t as (select c.*, oops + 1 as n from silver.customers c) select t.‸ from t", [*CUSTOMERS, "n"]),
        (STREAM + "columns { id: int64, at: date }\n  key id, ‸", ["id", "at"]),
        (STREAM + "load files { changed = ‸", ["replace", "add"]),
        (STREAM + "manual = ‸", ["true", "false"]),
        ("source other: files {\n  location = 'x'\n  extra_columns = ‸", ["ignore", "fail"]),
        ("test 'it' for silver.customers {\n  expect {\n    | ‸", CUSTOMERS),
        ("test 'it' for silver.customers { given ‸", ["erp.customers"]),
        (TEST + "given erp.orders {\n    | order_id | ‸ | email |", ["customer", "status", "total"]),
        (TEST + "given erp.orders {\n    | order_id |\n    | ‸ |", []),
        (RULE + "select total, status\n  columns {\n    total: decimal(12, 2)\n    ‸", ["status"]),
        (RULE + "columns { email: string? @‸", ["pii"]),
        (RULE + "allow fanout ‸", ["silver.orders"]),
        (RULE + "slice by day on ‸", ["silver.orders"]),
        (RULE + "slice by day on silver.orders.total { ignore_changes = [‸", ["silver.orders"]),
        (RULE + "retry 3 ‸", ["every"]),
        (STREAM + "columns { id: int64 ‸", ["optional", "from", "format"]),
        (STREAM + "columns { id: int64 from 'a' ‸", ["or", "format"]),
        ("zone spare: curated { deny = [money, ‸]", ["money", "pii"]),
    ],
)
async def test_exactly_these(shop: Editor, marked: str, labels: list[str], ending: str) -> None:
    assert list(await shop.completions(marked + ending)) == labels


@pytest.mark.parametrize(
    ("marked", "among", "not_among"),
    [
        ("‸", ["stream", "l1", "zone", "function"], ["from"]),
        ("param day: d‸", ["date", "decimal"], ["total"]),
        ("function twice(x) = ‸", ["x", "euros", "round"], ["total"]),
        ("l2 gold.draft { from ‸", TABLES, ["gold.draft"]),
        ("l1 silver.draft {\n  from erp.orders\n  ‸", ["derive", "merge", "key", "tags"], ["pivot", "sql", "path"]),
        ("l1 silver.draft {\n  from erp.orders\n  derive x = ‸", ["customer", "_file"], ["customer_id", "elt row"]),
        (RULE + "‸", ["pivot", "derive"], ["load", "from"]),
        ("l2 gold.top { from silver.orders }\nl1 silver.draft { from ‸", TABLES, ["gold.top"]),
        (RULE + "cast total as ‸", ["int64", "string"], ["total"]),
        (RULE + "derive x = lower(‸\n  derive y = 1\n}", [*ORDERS, "euros", "coalesce", "case"], ["x", "y"]),
        (RULE + "derive x = case when is_large\n  then ‸\n  end\n}", ORDERS, ["derive"]),
        (RULE + "derive x = case when is_large\n  then ‸\n}", ORDERS, ["derive"]),
        (RULE + "derive x =\n    lower(‸\n}", ORDERS, ["derive"]),
        (RULE + "expect paid:\n    ‸\n}", ORDERS, ["derive"]),
        (QUERY + "select ‸ from silver.orders o, silver.customers c", [*ORDERS, *CUSTOMERS, "o", "sum"], ["customer"]),
        (QUERY + "select total f‸", ["from"], ["total"]),
        (QUERY + "with t as (select 1 as n) select * from ‸", [*TABLES, "t"], ["n"]),
        (QUERY + "select total as amount from silver.orders order by ‸", ["amount", "status"], []),
        (QUERY + "select cast(total as ‸", ["date"], ["total"]),
        (STREAM + "path = 'x'\n  ‸", ["format", "load", "columns", "extra_columns"], ["path", "derive", "location"]),
        (STREAM + "format ‸", ["csv"], ["full"]),
        (STREAM + "format csv { ‸", ["delimiter", "header"], ["path"]),
        (STREAM + "columns {\n    id: ‸", ["int64", "timestamptz"], ["path"]),
        ("external erp.draft { ‸", ["path", "format"], ["load"]),
        ("zone spare: raw { ‸", ["location"], ["path"]),
        ("source other: ‸", ["files"], ["raw"]),
        ("test 'it' for ‸", ["silver.orders"], ["erp.orders"]),
        ("steps mine { ‸", ["trim"], ["from"]),
    ],
)
async def test_some_and_not_others(shop: Editor, marked: str, among: list[str], not_among: list[str]) -> None:
    labels = set(await shop.completions(marked))
    assert labels >= set(among)
    assert labels.isdisjoint(not_among)


@pytest.mark.parametrize(
    ("marked", "label", "result"),
    [
        ("l1 silver.x { from erp.customers\ndrop Ho‸ }", "Home City", 'drop "Home City" }'),
        ('l1 silver.x { from erp.customers\ndrop "Ho‸" }', "Home City", 'drop "Home City" }'),
        ('l1 silver.x { from erp.customers\ndrop "Ho‸', "Home City", 'drop "Home City"'),
        ("l2 gold.x { sql {\nselect '😀', o.to‸ from erp.orders o", "total", "select '😀', o.total from erp.orders o"),
        (TEST + "given erp.customers {\n| Home C‸ |", "Home City", '| "Home City" |'),
        ("zone spare: raw {\nloc‸", "location", "location = "),
        ("zone spare: raw {\nloc‸ = 'x'", "location", "location = 'x'"),
    ],
)
async def test_what_is_put_in(shop: Editor, marked: str, label: str, result: str) -> None:
    edit = (await shop.completions(marked))[label].text_edit
    assert isinstance(edit, types.TextEdit)
    assert edited(marked.replace(CURSOR, ""), edit).splitlines()[-1] == result


async def test_a_column_comes_with_its_type_and_doc(shop: Editor) -> None:
    email = (await shop.completions(QUERY + "select o.‸ from erp.orders o"))["email"]
    assert (email.detail, email.documentation) == ("string? @pii", "Where the receipt goes.")


async def test_a_step_comes_with_its_summary(shop: Editor) -> None:
    steps = await shop.completions(RULE)
    assert all(steps[keyword].documentation for keyword in ["trim", "derive", "merge", "pivot"])


async def test_an_l1_rule_is_offered_just_the_steps_that_it_may_have(shop: Editor) -> None:
    start = "l1 silver.draft {\n  from silver.orders\n  "
    left_out = set(await shop.completions(RULE)) - set(await shop.completions(start))
    examples = [
        "sql { select 1 }",
        "pivot sum(total) for status in ('a' as a) by order_id",
        "unpivot total into name, value",
        "explode status",
        "lookup status from silver.orders on order_id = order_id",
        "python 'score.py' returns { id: int64 }",
        "snapshot by day",
        "slice by day on silver.orders.total",
    ]
    assert left_out == {example.split()[0] for example in examples}
    for example in examples:
        shop.type(f"{start}{example}\n}}")
        assert "is an L2 step" in (await shop.diagnostics())["draft.elt"][0].message


@pytest.mark.parametrize(
    ("name", "stride"), [("erp/tables.elt", 17), ("shop/tables.elt", 11), ("starter/main.elt", 13)]
)
async def test_typing_an_example_from_start_to_end(name: str, stride: int) -> None:
    text = (REPOSITORY / "pipelines" / name).read_text()
    async with editing(REPOSITORY / "pipelines", client_name="neovim") as editor:
        hovers, definitions, foreseen = 0, 0, 0
        for end in range(0, len(text), stride):
            # An error in place of an answer raises.
            hovers += await editor.hover(text[:end], name) is not None
            definitions += await editor.definition(text[:end], name) is not None
            edits = [item.text_edit for item in (await editor.completions(text[:end], name)).values()]
            results = [edited(text[:end], edit) for edit in edits if isinstance(edit, types.TextEdit)]
            foreseen += any(text.startswith(result) for result in results)
        assert min(hovers, definitions) >= 3
        assert foreseen >= len(text) / stride / 4
        editor.type(text, name)
        assert await editor.codes() == {}

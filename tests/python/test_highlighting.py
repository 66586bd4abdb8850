"""The TextMate grammar, run by the engine of the editor babi."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from babi.highlight import Grammars, highlight_line
from project import REPOSITORY

EXTENSION = REPOSITORY / "editors/vscode"
CONTRIBUTED = json.loads((EXTENSION / "package.json").read_text())["contributes"]

# The scopes of each character of a text, outermost first.
Highlight = Callable[[str], list[tuple[str, ...]]]


@pytest.fixture(scope="module")
def highlight(tmp_path_factory: pytest.TempPathFactory) -> Highlight:
    [grammar] = CONTRIBUTED["grammars"]
    folder = tmp_path_factory.mktemp("grammars")
    shutil.copy(EXTENSION / grammar["path"], folder / f"{grammar['scopeName']}.json")
    compiler = Grammars(str(folder)).compiler_for_scope(grammar["scopeName"])

    def scopes_of(text: str) -> list[tuple[str, ...]]:
        state, scopes = compiler.root_state, []
        for number, line in enumerate((text + "\n").splitlines(keepends=True)):
            state, regions = highlight_line(compiler, state, line, first_line=number == 0)
            scopes += [region.scope for region in regions for _ in range(region.start, region.end)]
        return scopes

    return scopes_of


def rule(steps: str) -> str:
    return f"l2 a.b {{\n  {steps}\n}}"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("marked", "scope"),
    [
        ("«--- A doc.»\nproject shop", "comment.line.documentation.elt"),
        ("«---- A line»", "comment.line.double-dash.elt"),
        ("«stream» erp.orders -> bronze {}", "storage.type.elt"),
        ("stream «erp.orders» -> bronze {}", "entity.name.type.table.elt"),
        ("zone bronze: «raw» {}", "support.constant.kind.elt"),
        ("zone a: raw { «location» = 'x' }", "support.type.property-name.elt"),
        ("zone a: raw { location = '«${lake}»/raw' }", "variable.parameter.elt"),
        ("zone a: raw { location = '$${«lake} -- it»''s' }", "string.quoted.single.elt"),
        ("source a: rest { url = «secret»('URL') }", "support.function.elt"),
        ("param since: «date» = '2025-01-01'", "support.type.elt"),
        ("function «euros»(cents) = cents / 100.0", "entity.name.function.elt"),
        ("function euros(cents) =\n  «round»(cents)", "support.function.sql"),
        (rule("load watermark at { window = «30d» }"), "constant.numeric.elt"),
        (rule("python 'a.py' «returns» { id: int64 }"), "keyword.other.elt"),
        (rule("python 'a.py' returns {\n  «key»: int64\n}"), "variable.other.column.elt"),
        ("project a { «python» = 'python3' }", "support.type.property-name.elt"),
        (rule("rejects { limit = «2.5%» }"), "constant.numeric.elt"),
        (rule("format csv { header = false }, «load» full"), "keyword.control.elt"),
        (rule("columns { id: decimal(9, 2), «key»: string }"), "variable.other.column.elt"),
        (rule("columns { tier: string from 'tier' «or» 'level' }"), "keyword.other.elt"),
        (rule("columns { email: string? «@pii» }"), "entity.other.attribute-name.label.elt"),
        (rule("columns {\n«  --- Its id.»\n  id: int8 }"), "comment.line.documentation.elt"),
        (rule("columns { a: struct { b: list<«int8»> } }"), "support.type.elt"),
        (rule("select a,\n    «filter»"), "variable.other.column.elt"),
        (rule("trim -- all  \n  «dedupe»"), "keyword.control.elt"),
        (rule("merge by id «latest» at"), "keyword.other.elt"),
        (rule("merge by id { delete_when = op «in» ('D', 'X'), delete_missing = true }"), "keyword.other.sql"),
        (rule("slice by day on a.b.c { «overlap» = 1h }"), "support.type.property-name.elt"),
        (rule("slice by day on a.b.c { «timezone» = 'UTC' }"), "support.type.property-name.elt"),
        (rule("retry 3 «every» 10s"), "keyword.other.elt"),
        (rule("allow fanout «a.c»"), "entity.name.type.table.elt"),
        (rule("cast a as «int64»"), "support.type.elt"),
        (rule("derive a = case when b\n «then» 1 end"), "keyword.other.sql"),
        (rule("derive a = (1 +\n 2)\n  «drop» b"), "keyword.control.elt"),
        (rule("filter total > «$large»"), "variable.parameter.elt"),
        (rule("expect paid: total > 0 else «reject»"), "constant.language.elt"),
        (rule("sql { «SELECT» 1 }"), "keyword.other.sql"),
        (rule("sql { select o.«order» from a.b o }"), "meta.embedded.block.sql"),
        (rule("sql { select 1 from «silver.orders» }"), "entity.name.type.table.elt"),
        (rule("sql {\n«--- no doc }»\n}"), "comment.line.double-dash.sql"),
        (rule("sql { select '}\\', {a: 1} /* } */ «from» x }"), "keyword.other.sql"),
        (rule("sql { select '\\' }\n  «key» a"), "keyword.control.elt"),
        ("l2 a.b {\n  sql { select 1\n«l2» a.c {}", "storage.type.elt"),
        ("test 'it' for a.b {\n  «given» a.c {\n  | x |\n  }\n}", "keyword.control.elt"),
        ("test 'it' for a.b {\n  expect {\n  | «O'Brien -- jr» | 1 |\n  }\n}", "string.unquoted.cell.elt"),
        ("test 'it' for a.b {\n  expect {\n  | 'a|b' | «-1.5» |\n  }\n}", "constant.numeric.elt"),
        ("test 'it' for a.b { given a.c { | x | } «expect» { | x | } }", "keyword.control.elt"),
    ],
)
def test_scopes(highlight: Highlight, marked: str, scope: str, line_end: str) -> None:
    before, inside, after = re.split("[«»]", marked.replace("\n", line_end))
    scopes = highlight(before + inside + after)[len(before) : len(before + inside)]
    assert {each[-1] for each in scopes} == {scope}


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("pipelines/*/?*.elt")), ids=lambda path: path.name)
def test_every_block_of_an_example_ends(highlight: Highlight, path: Path) -> None:
    text = path.read_text()
    assert highlight(text + "\nproject")[-2] == ("source.elt", "storage.type.elt")


def test_every_keyword_of_the_parser_is_known(highlight: Highlight) -> None:
    source = (REPOSITORY / "grammar/src/explain.rs").read_text()
    declarations, statements = (re.findall(r'form\("(\w+)"', part) for part in source.split("const STATEMENTS"))
    statements += re.findall(r"^step_(\w+) *=", (REPOSITORY / "grammar/src/elt.pest").read_text(), re.MULTILINE)
    assert "stream" in declarations and "derive" in statements
    for keyword in declarations:
        assert highlight(keyword)[0][-1] == "storage.type.elt", keyword
    for keyword in statements:
        assert highlight(f"l2 a.b {{{keyword} {{}}}}")[8][-1] == "keyword.control.elt", keyword


def test_the_manifest_names_the_language_and_its_configuration() -> None:
    [language] = CONTRIBUTED["languages"]
    assert (language["extensions"], language["id"]) == ([".elt"], CONTRIBUTED["grammars"][0]["language"])
    assert json.loads((EXTENSION / language["configuration"]).read_text())["comments"]["lineComment"] == "--"

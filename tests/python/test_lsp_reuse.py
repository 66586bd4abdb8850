"""After any edits, the language server says what a fresh check says, although it reuses earlier results.

`EDITOR_SEEDS=1-50` tries more sequences of edits.
"""

import json
import os
import random
from pathlib import Path

import pytest
from editor import Editor, command, editing, end_of, write
from lsprotocol import types

FIRST_SEED, LAST_SEED = map(int, os.environ.get("EDITOR_SEEDS", "1-1").split("-"))
EDITS = 40
FILES = ["a.elt", "b.elt"]
FIXED = """project shop
zone bronze: raw { location = 'raw' }
zone silver: trusted { location = 'trusted' }
source till: files { location = 'in' }
sink out: files { location = 'out' }
"""
STREAM = "stream till.NAME -> bronze {\n path = 'NAME.csv'\n format csv\n load files\n columns { COLUMNS }\n}"
ORDERS = "id: int64, buyer: int64, email: string? @pii, total: int64"
JOIN = "select o.id, o.total, l.qty from silver.orders o join silver.lines l on l.item = o.id"


def stream(name: str, columns: str) -> str:
    return STREAM.replace("NAME", name).replace("COLUMNS", columns)


def rule(name: str, *bodies: str) -> list[str]:
    return [f"{'l1' if name.startswith('silver') else 'l2'} {name} {{\n{body}\n}}" for body in bodies]


# Each declaration has several versions, and the first ones make a valid project.
DECLARATIONS = [
    [f"zone gold: curated {{ location = 'gold'{deny} }}" for deny in ["", ", deny = [pii]", ", deny = [phi]", ", x"]],
    ["param least: int64 = 1", "param least: int64 = 2", "param least: date", "param least: x", "param most: int64"],
    [f"function doubled(x) = {body}" for body in ["x * 2", "x + $least", "x / 2", "x = null", "y"]],
    ["function quadrupled(x) = doubled(doubled(x))", "function quadrupled(x, y) = x * y"],
    [
        f"steps tidy {{\n{body}\n}}"
        for body in ["trim", "filter total = null", "drop email", "use more\ntrim", "trim x"]
    ],
    [f"steps more {{\n{body}\n}}" for body in ["derive total = doubled(total)", "filter buyer <> null", "use tidy"]],
    [stream("orders", ORDERS.replace(*change)) for change in [("", ""), (" @pii", ""), ("l: int64", "l: string")]],
    [stream("lines", f"id: int64, item: int64, qty: int64{end}") for end in ["", "?", " @phi"]],
    rule(
        "silver.orders",
        "from till.orders\nuse tidy\nmerge by id",
        "from till.orders\nuse more\nuse tidy\nuse more\nkey id",
        "from till.orders\nderive buyer = total\nmerge by id",
        "from till.orders\nhistory by id",
        "from till.orders",
    ),
    rule(
        "silver.lines",
        "from till.lines\nmerge by id",
        "from till.lines\nexpect known: item references silver.orders.id else warn\nmerge by id",
        "from till.lines\nmerge by item",
        "from till.lines\nfilter qty > $least\nmerge by id",
    ),
    rule(
        "gold.joined",
        f"sql {{ {JOIN} }}",
        f"sql {{ {JOIN.replace('l.item', 'l.id')} }}",
        f"sql {{ {JOIN.replace('o.total', 'quadrupled(o.total) as total')} }}",
        f"sql {{ {JOIN.replace('o.total', 'length(o.email) as total')} }}",
        f"sql {{ {JOIN} limit 5 }}\nrefresh = incremental",
        "sql 'joined.sql'",
    ),
    rule(
        "gold.sums",
        "sql { select sum(total) as total from gold.joined }",
        "sql { select sum(total) as total from gold.joined }\nallow repeated-sum",
        "sql { select max(total) as total from gold.joined }\nassert few { select * from silver.lines } else warn",
        "sql { select total from gold.last }",
    ),
    rule(
        "gold.last", "from gold.sums\npublish to out 'a.csv'", "from gold.sums\ncolumns { total: int64 }", "from gold.x"
    ),
    rule("gold.scored", *(f"from gold.sums\npython '{name}.py' returns {{ a: int64 }}" for name in ["score", "none"])),
    [f"test 'sums' for gold.sums {{ expect {{\n| {name} |\n| 1 |\n}} }}" for name in ["total", "other"]],
]
NAMED_FILES = {
    "joined.sql": [JOIN, f"\n\n{JOIN} where l.qty = null", JOIN.replace("l.qty", "l.none")],
    "score.py": ["def transform(rows): return rows", "import os"],
}


class Author:
    """Holds a project's text, and edits it at random."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.texts = [versions[0] for versions in DECLARATIONS]
        self.places = [(FILES[index % 2], float(index)) for index in range(len(DECLARATIONS))]
        self.named = {name: versions[0] for name, versions in NAMED_FILES.items()}

    def files(self) -> dict[str, str]:
        ordered = sorted(zip(self.places, self.texts, strict=True))
        return {name: "\n".join(text for (own, _), text in ordered if own == name) for name in FILES} | self.named

    def edit(self, has_errors: bool) -> None:
        index, choose = self.random.randrange(len(DECLARATIONS)), self.random.choice
        edited = [index for index, versions in enumerate(DECLARATIONS) if self.texts[index] != versions[0]]
        # An error hides the rules downstream of it, so most are soon undone.
        if has_errors and edited and self.random.random() < 0.6:
            index = choose(edited)
            self.texts[index] = DECLARATIONS[index][0]
            return
        match choose(["version"] * 6 + ["move", "comment", "typo", "named"]):
            case "version":
                self.texts[index] = choose(DECLARATIONS[index])
            case "move":
                self.places[index] = (choose(FILES), self.random.uniform(0, len(DECLARATIONS)))
            case "comment":
                self.texts[index] = f"--- Version {self.random.random()}.\n{self.texts[index]}"
            case "typo":
                text, at = self.texts[index], self.random.randrange(len(self.texts[index]))
                self.texts[index] = text[:at] + choose(["", "'", "}", "x"]) + text[at + 1 :]
            case _:
                name = choose(list(NAMED_FILES))
                self.named[name] = choose(NAMED_FILES[name])


async def details(editor: Editor, files: dict[str, str]) -> list[object]:
    """The whole diagnostics, their quick fixes, and the hover of each table."""
    found: list[object] = [await editor.diagnostics()]
    for name, text in files.items():
        whole = types.Range(types.Position(0, 0), end_of(text))
        asked = types.CodeActionParams(editor.document(name), whole, types.CodeActionContext([]))
        found.append(await editor.client.text_document_code_action_async(asked))
        for number, line in enumerate(text.split("\n")):
            if line.startswith(("l1 ", "l2 ")):
                hover = types.HoverParams(editor.document(name), types.Position(number, line.find(".") + 1))
                found.append(await editor.client.text_document_hover_async(hover))
    return found


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
async def test_random_edits_give_the_diagnostics_of_a_fresh_check(tmp_path: Path, seed: int) -> None:
    author, codes = Author(seed), set[object]()
    write(tmp_path, {"project.elt": FIXED})
    async with editing(tmp_path) as editor:
        for number in range(EDITS):
            files = author.files()
            write(tmp_path, files)
            for name in FILES:
                editor.type(files[name], name)
            shown = [
                (name, own.range.start.line + 1, own.range.start.character + 1, own.code, own.message)
                for name, found in sorted((await editor.diagnostics()).items())
                for own in found
            ]
            fresh = json.loads(command(tmp_path, "check", "--format", "json"))["diagnostics"]
            for own in fresh:
                own["message"] += f"\nhelp: {own['help']}" if own["help"] else ""
            assert shown == [(own["file"], own["line"], own["column"], own["code"], own["message"]) for own in fresh]
            if number % 10 == 9:
                async with editing(tmp_path) as other:
                    other.type(files[FILES[0]], FILES[0])
                    assert await details(editor, files) == await details(other, files)

            has_errors = any(own["severity"] == "error" for own in fresh)
            assert number > 0 or not has_errors
            codes.update(own["code"] for own in fresh)
            author.edit(has_errors)
    assert len(codes) > 1

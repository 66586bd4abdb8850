"""Times a branch that edits one small mart, and the adoption of a table of 6 million rows."""

import json
import sys
from pathlib import Path

from marts import PROJECT, changed
from race import Contender, agree, call, clone, race


def edited(elt: str, project: Path, old: str, new: str, *first: str) -> Path:
    """A copy of the project that is up to date, and is then edited. `first` is a command to run after that."""
    folder = project.with_name(f"edited-{len(first)}")
    clone(project, folder)
    call([elt, "run"], folder)
    (folder / PROJECT.name).write_text(PROJECT.read_text().replace(old, new, 1))
    if first:
        call([elt, *first], folder)
    return folder


def main(elt: str, scratch: Path) -> None:
    project = changed(elt, scratch, 1, "add_and_correct_orders")

    def contender(name: str, source: Path, query: list[str], *options: str) -> Contender:
        command: list[str | Path] = [elt, "run", "--format", "json", *options]
        return Contender(name, command, lambda target: clone(source, target), list(query))

    source = edited(elt, project, "count(*) as lines", "count(*) + 1 as lines")
    branch, own = race(
        "An edit of one small mart",
        [
            contender("on a branch", source, ["rows", "lake/curated/daily"], "--branch", "try"),
            contender("that mart alone", source, ["rows", "lake/curated/daily"], "-s", "gold.pricing"),
        ],
        scratch,
    )
    print(f"  The branch takes {branch.seconds / own.seconds:.2f} of the mart's own time.", flush=True)

    old, table = "  from tpch.lineitem\n", ["-s", "silver.lineitem"]
    source = edited(elt, project, old, f"{old}  trim l_comment\n", "run", "--branch", "try", *table)
    answer = ["rows", "lake/trusted/lineitem"]
    contenders = [
        contender("adopt", source, answer, "--adopt", "try", *table),
        contender("build", source, answer, *table),
    ]
    adopted, built = race("An edit of a table of 6 million rows", contenders, scratch)
    agree(adopted.answer, built.answer)
    if json.loads(adopted.outputs[-1])["nodes"][0]["action"] != "adopt":
        sys.exit(f"the table was not adopted: {adopted.outputs[-1]}")
    print(f"  The answers agree. Adoption takes {adopted.seconds / built.seconds:.3f} of the build's time.", flush=True)

"""The workloads over TPC-H `lineitem`."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from peers import COLUMNS, typed
from race import HERE, Contender, against_peers, agree, call, clone, clone_project, race, script, stay_under

TABLE = "lake/trusted/lineitem"
MERGE = "l1 silver.lineitem { from tpch.lineitem\n merge by l_orderkey, l_linenumber }"
CHANGED_ROWS = 60_000
SMALL_MEMORY = "256MiB"


@cache
def generated(scratch: Path, scale: int = 1) -> Path:
    generator, folder = Path(sys.executable).with_name("tpchgen-cli"), scratch / f"tpch-{scale}"
    call([generator, "csv", "--scale-factor", str(scale), "--tables", "lineitem", "--output-dir", folder], scratch)
    return folder / "lineitem.csv"


def derived(scratch: Path, name: str, query: str) -> Path:
    call(script("peers", "make_file", generated(scratch), query, name), scratch)
    return scratch / name


def project(file: Path, rules: str | None = None, replacements: dict[str, str] | None = None) -> Callable[[Path], None]:
    """lineitem.elt over this file, with other rules if any are given."""
    text = (HERE / "lineitem.elt").read_text().replace("csv", file.suffix[1:])
    if rules is not None:
        text = text[: text.index("l1 silver")].replace("load full", "load files") + rules
    for old, new in (replacements or {}).items():
        text = text.replace(old, new)

    def prepare(folder: Path) -> None:
        (folder / "in").mkdir()
        os.link(file, folder / "in" / file.name)
        (folder / "lineitem.elt").write_text(text)

    return prepare


def loaders(elt: str, file: Path) -> list[Contender]:
    theirs: list[str | Path] = ["rows", "lineitem.parquet", "pricing.parquet"]
    return [
        Contender("elt", [elt, "run"], project(file), ["rows", TABLE, "lake/curated/pricing"]),
        Contender("DuckDB", script("peers", "load_with_duckdb", file), Path.exists, theirs),
    ]


def load(elt: str, scratch: Path) -> None:
    file, answer = generated(scratch), ["rows", "lineitem", "pricing.parquet"]
    polars = Contender("Polars", script("peers", "load_with_polars", file), Path.exists, [*answer])
    against_peers("Load", [*loaders(elt, file), polars], scratch)


def json(elt: str, scratch: Path) -> None:
    file = derived(scratch, "lineitem.jsonl", "from lineitem")
    against_peers("Load from JSON Lines", loaders(elt, file), scratch)
    file.unlink()


@cache
def loaded(elt: str, scratch: Path) -> tuple[Path, Path]:
    """Our table and the peer's, before a merge."""
    ours, theirs = scratch / "ours", scratch / "theirs"
    ours.mkdir()
    theirs.mkdir()
    project(generated(scratch), MERGE)(ours)
    call([elt, "run"], ours)
    call(script("peers", "make_delta_table", generated(scratch)), theirs)
    return ours, theirs


def merge(elt: str, scratch: Path, title: str = "Merge among the newest tenth", share: float = 0.1) -> None:
    query = f"""
        select * replace (l_quantity + 1 as l_quantity, 'corrected' as l_comment) from lineitem
        where l_orderkey > (select max(l_orderkey) * {1 - share} from lineitem)
        order by hash(l_orderkey, l_linenumber) limit {CHANGED_ROWS}
    """
    changes, (ours, theirs) = derived(scratch, "changes.csv", query), loaded(elt, scratch)

    def prepare(folder: Path) -> None:
        clone_project(elt, ours, folder)
        os.link(changes, folder / "in" / changes.name)

    peer = script("peers", "merge_with_deltalake", changes)
    contenders = [
        Contender("elt", [elt, "run"], prepare, ["rows", TABLE]),
        Contender("deltalake", peer, lambda folder: clone(theirs, folder), ["rows", "lineitem"]),
    ]
    against_peers(title, contenders, scratch)


def spread(elt: str, scratch: Path) -> None:
    merge(elt, scratch, "Merge over the whole table", 1)


def scale(elt: str, scratch: Path) -> None:
    files, command = {f"SF{size}": generated(scratch, size) for size in (1, 10)}, [elt, "run", "--memory", "1GiB"]
    # The generator's rows are in the order of their key.
    files["SF1 shuffled"] = derived(scratch, "shuffled.csv", "from lineitem order by hash(l_orderkey, l_linenumber)")
    totals = f"select count(*), sum(hash({', '.join(COLUMNS)})) from "
    answer: list[str | Path] = ["sql", f"{totals} '{TABLE}/*.parquet'"]
    contenders = [Contender(name, [*command], project(file, MERGE), answer) for name, file in files.items()]
    small, large, _ = results = race("A first merge under --memory 1GiB", contenders, scratch)
    for result, file in zip(results, files.values(), strict=True):
        agree(result.answer, call(script("answers", "sql", totals + typed(str(file))), scratch))
    stay_under(1536, results)
    print(f"  The answers are right. Ten times the rows take {large.seconds / small.seconds:.1f} times as long.")


def spill(elt: str, scratch: Path) -> None:
    queries = {
        "join": """
            select a.l_orderkey, a.l_linenumber, a.l_comment, b.l_comment as next_comment, b.l_shipinstruct
            from lineitem a join lineitem b on a.l_orderkey = b.l_orderkey and a.l_linenumber + 1 = b.l_linenumber
        """,
        "window": """
            select l_orderkey, l_linenumber, l_comment, max(l_extendedprice) over (partition by l_partkey) as dearest,
                   lag(l_comment) over (partition by l_partkey order by l_orderkey, l_linenumber) as earlier
            from lineitem
        """,
    }
    ours, _ = loaded(elt, scratch)

    def contender(name: str, query: str) -> Contender:
        def prepare(folder: Path) -> None:
            clone_project(elt, ours, folder)
            sql = query.replace("lineitem", "silver.lineitem")
            (folder / "result.elt").write_text(f"l2 gold.result {{ sql {{ {sql} }} }}")

        return Contender(name, [elt, "run", "--memory", SMALL_MEMORY], prepare, ["rows", "lake/curated/result"])

    results = race(f"Under --memory {SMALL_MEMORY}", [contender(*pair) for pair in queries.items()], scratch)
    for result, query in zip(results, queries.values(), strict=True):
        agree(result.answer, call(script("answers", "rows", derived(scratch, "expected.parquet", query)), scratch))
    stay_under(1024, results)
    print("  The answers agree with DuckDB's.")

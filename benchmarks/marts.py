"""Times the build of four marts, and their refresh after a change to TPC-H's `orders` and `lineitem`.

Both tables have merged the change already.

`MARTS_FOLDER` keeps the generated data and the loaded tables, for the next invocation with the same binary.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from race import HERE, Contender, Result, agree, call, clone, race, script, stay_under

PROJECT = HERE / "marts.elt"
MARTS = ["pricing", "daily", "shipped", "customers"]
TABLES = ["orders", "lineitem"]


def built(folder: Path, fill: Callable[[Path], None]) -> Path:
    """An interrupted build must leave nothing that the next invocation would reuse."""
    if not folder.exists():
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial)
        partial.rename(folder)
    return folder


def changed(elt: str, scratch: Path, scale: int, change: str) -> Path:
    """A project whose marts were built before the change, and whose two tables have merged it."""
    home = Path(os.environ.get("MARTS_FOLDER", scratch)).resolve()

    def load(folder: Path) -> None:
        generator, tables = Path(sys.executable).with_name("tpchgen-cli"), ",".join(TABLES)
        call([generator, "parquet", "--scale-factor", str(scale), "--tables", tables, "--output-dir", "in"], folder)
        shutil.copy(PROJECT, folder)
        call([elt, "run"], folder)

    def merge(folder: Path) -> None:
        clone(loaded, folder)
        call(script("peers", change), folder)
        call([elt, "run", "-s", "+silver.*"], folder)

    loaded = built(home / f"marts-{scale}", load)
    return built(home / f"marts-{scale}-{change}", merge)


def with_elt(name: str, elt: str, project: Path, marts: list[str], *options: str) -> Contender:
    command: list[str | Path] = [elt, "run", "--format", "json", *options]
    command += [part for mart in marts for part in ("-s", f"gold.{mart}")]
    tables = [f"lake/curated/{mart}" for mart in marts]
    return Contender(name, command, lambda target: clone(project, target), ["rows", *tables])


def with_duckdb(project: Path, marts: list[str]) -> Contender:
    files = call(script("answers", "files", *(project / "lake/trusted" / table for table in TABLES)), project)
    command = script("peers", "build_marts_with_duckdb", PROJECT, files, *marts)
    return Contender("DuckDB", command, Path.exists, ["rows", *(f"{mart}.parquet" for mart in marts)])


def expect_action(action: str, result: Result) -> None:
    found = {node["action"] for node in json.loads(result.outputs[-1])["nodes"]}
    if found != {action}:
        sys.exit(f"the marts were not all updated by {action}: {result.outputs[-1]}")


def whole(elt: str, scratch: Path) -> None:
    project = changed(elt, scratch, 1, "add_and_correct_orders")
    contenders = [with_elt("elt", elt, project, MARTS, "--rebuild"), with_duckdb(project, MARTS)]
    ours, theirs = race("Four marts, built whole", contenders, project.parent)
    agree(ours.answer, theirs.answer)
    print(f"  The answers agree. elt takes {ours.seconds / theirs.seconds:.2f} of DuckDB's time.", flush=True)


def small(elt: str, scratch: Path) -> None:
    project = changed(elt, scratch, 1, "add_and_correct_orders")
    contenders = [with_elt("refresh", elt, project, MARTS), with_elt("rebuild", elt, project, MARTS, "--rebuild")]
    ours, rebuilt, theirs = race(
        "Four marts after a small change", [*contenders, with_duckdb(project, MARTS)], project.parent
    )
    agree(ours.answer, rebuilt.answer, theirs.answer)
    expect_action("refresh", ours)
    stay_under(500, [ours])
    print(f"  The answers agree. The refresh takes {ours.seconds / theirs.seconds:.3f} of DuckDB's time.", flush=True)


def growth(elt: str, scratch: Path) -> None:
    projects = {scale: changed(elt, scratch, scale, "add_and_correct_orders") for scale in (1, 10)}
    contenders = [with_elt(f"SF{scale}", elt, project, MARTS[:3]) for scale, project in projects.items()]
    title, peer = "Three marts after the same change", with_duckdb(projects[10], MARTS[:3])
    small, large, theirs = race(title, [*contenders, peer], projects[1].parent)
    agree(large.answer, theirs.answer)
    expect_action("refresh", large)
    print(f"  The answers agree. SF10 takes {large.seconds / small.seconds:.2f} times as long as SF1.", flush=True)


def half(elt: str, scratch: Path) -> None:
    project = changed(elt, scratch, 1, "correct_half")
    contenders = [with_elt("run", elt, project, MARTS), with_elt("rebuild", elt, project, MARTS, "--rebuild")]
    ours, rebuilt = race("Four marts after a change of half the rows", contenders, project.parent)
    agree(ours.answer, rebuilt.answer)
    print(f"  The answers agree. The run takes {ours.seconds / rebuilt.seconds:.2f} of the rebuild's time.", flush=True)

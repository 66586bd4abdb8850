"""Times one run that builds TPC-H's 22 queries as rules, over tables that are loaded already.

Three environment variables change it:

    TPCH_SCALE     The scale factor. The default is 1.
    TPCH_FOLDER    Keeps the generated data and the loaded tables, for the next invocation.
    TPCH_BASELINE  Another `elt` binary, which is timed in turns with the first.
"""

import hashlib
import json
import math
import os
import shutil
import statistics
import sys
from pathlib import Path

from race import HERE, Contender, Result, call, clone, race, script

PROJECT = HERE / "tpch.elt"
RULES = [f"q{number:02}" for number in range(1, 23)]
# Where DuckDB gives a float, as for `avg`, `elt` gives a decimal with at least six places.
TOLERANCE = 1e-6

Row = list[str | float | None]


def generated(folder: Path, scale: str) -> Path:
    data = folder / "data"
    if not data.exists():
        # An interrupted generator must leave nothing that the next invocation would reuse.
        partial, generator = folder / "partial", Path(sys.executable).with_name("tpchgen-cli")
        shutil.rmtree(partial, ignore_errors=True)
        call([generator, "parquet", "--scale-factor", scale, "--output-dir", partial], folder)
        partial.rename(data)
    return data


def with_elt(name: str, elt: str, folder: Path) -> Contender:
    # Each binary has its own lake, since one release may rebuild or refuse what another wrote.
    loaded = folder / f"loaded-{hashlib.sha256(elt.encode()).hexdigest()[:8]}"
    loaded.mkdir(exist_ok=True)
    shutil.copy(PROJECT, loaded)
    call([elt, "run", "-s", "+silver.*"], loaded)
    command: list[str | Path] = [elt, "run", "-s", "gold.*", "--format", "json"]
    tables = [f"lake/curated/{rule}" for rule in RULES]
    return Contender(name, command, lambda target: clone(loaded, target), ["values", *tables])


def with_duckdb(data: Path) -> Contender:
    # It reads the generator's files, so its answers also check how `elt` loaded them.
    command = script("peers", "query_with_duckdb", PROJECT, *sorted(data.iterdir()))
    return Contender("DuckDB", command, Path.exists, ["values", *(f"{rule}.parquet" for rule in RULES)])


def is_same(found: list[Row], expected: list[Row]) -> bool:
    floats = {index for row in expected for index, value in enumerate(row) if isinstance(value, float)}

    def exact_part(row: Row) -> list[str]:
        return [repr(value) for index, value in enumerate(row) if index not in floats]

    def is_close(ours: str | float | None, theirs: str | float | None) -> bool:
        if ours is None or not isinstance(theirs, float):
            return ours == theirs
        return math.isclose(float(ours), theirs, rel_tol=1e-12, abs_tol=TOLERANCE)

    return len(found) == len(expected) and all(
        len(ours) == len(theirs) and all(map(is_close, ours, theirs))
        for ours, theirs in zip(sorted(found, key=exact_part), sorted(expected, key=exact_part), strict=True)
    )


def rule_seconds(result: Result) -> dict[str, float]:
    """Each rule's median over the rounds."""
    reports = [{node["name"]: node for node in json.loads(output)["nodes"]} for output in result.outputs]
    return {rule: statistics.median(nodes[f"gold.{rule}"]["duration_ms"] for nodes in reports) / 1000 for rule in RULES}


def main(elt: str, scratch: Path) -> None:
    scale = os.environ.get("TPCH_SCALE", "1")
    folder = Path(os.environ.get("TPCH_FOLDER", scratch)).resolve() / f"tpch-tables-{scale}"
    folder.mkdir(parents=True, exist_ok=True)
    data, binaries = generated(folder, scale), {"elt": elt}
    if baseline := os.environ.get("TPCH_BASELINE"):
        binaries["baseline"] = str(Path(baseline).resolve())
    contenders = [*(with_elt(name, binary, folder) for name, binary in binaries.items()), with_duckdb(data)]
    # The rounds run beside the loaded tables, since links cannot cross file systems.
    results = race(f"TPC-H's 22 queries at scale factor {scale}", contenders, folder)

    print("  Seconds for each query. elt builds rules side by side, so its times overlap.")
    print(f"  {'':6}" + "".join(f"{contender.name:>10}" for contender in contenders))
    times = [rule_seconds(result) for result in results]
    for rule in RULES:
        print(f"  {rule:6}" + "".join(f"{own[rule]:>10.3f}" for own in times))

    *answers, expected = (json.loads(result.answer) for result in results)
    for name, answer in zip(binaries, answers, strict=True):
        if wrong := [rule for rule, *both in zip(RULES, answer, expected, strict=True) if not is_same(*both)]:
            sys.exit(f"the answers of {name} and DuckDB differ for {', '.join(wrong)}")
    others = zip(contenders[1:], results[1:], strict=True)
    shares = " and ".join(f"{results[0].seconds / result.seconds:.3f} of {other.name}'s" for other, result in others)
    print(f"  The answers agree. elt takes {shares} time.", flush=True)

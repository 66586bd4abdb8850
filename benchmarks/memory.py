"""Fails if long rows or many rules take the process past `--memory` and the allowance in docs/operations.md."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from race import Contender, call, clone, measure, script

ALLOWANCE_MIB = 128 + 96 * (os.cpu_count() or 1)
ROWS, ROW_BYTES = 9_000, 300_000
RULES, KEYS = 40, 1_000_000

ZONES = """project memory
zone bronze: raw { location = 'lake/raw' }
zone gold: curated { location = 'lake/curated' }
sink export: files { location = 'out' }
"""

LONG_ROWS = """
l2 gold.long {{
  sql {{
    select value as id, to_timestamp(value % 30 * 86400) as seen,
           repeat(md5(cast(value as string)), {repeats}) as body
    from generate_series(1, {rows})
  }}
  filter id is not null and seen is not null
}}
"""

# Each returns every row of `gold.long` once.
RULES_OF_LONG_ROWS = {
    "self-join": "sql { select a.id, a.body, b.body as other from gold.long a join gold.long b on a.id = b.id }",
    "order by": "sql { select * from gold.long order by body }",
    "group by": "sql { select min(id) as id, body from gold.long group by body }",
    "window": "sql { select *, row_number() over (partition by seen order by id) as place from gold.long }",
    "slice by": "sql { select * from gold.long }\n slice by day on gold.long.seen",
    "dedupe": "from gold.long\n dedupe by id latest seen",
    "merge": "from gold.long\n merge by id",
    "history": "from gold.long\n history by id at seen",
    "publish": "from gold.long\n publish to export 'long.csv'",
}


def within_bound(name: str, command: list[str | Path], memory_mib: int, folder: Path) -> bool:
    seconds, peak, _ = measure(Contender(name, [*command, f"--memory={memory_mib}MiB"], lambda _: None, []), folder)
    print(f"  {name:12}{seconds:>7.2f} s{peak:>7.0f} MiB", flush=True)
    return peak <= memory_mib + ALLOWANCE_MIB


def expect(answer: str, query: str, table: str, folder: Path) -> None:
    found = call(script("answers", "sums", query, f"lake/curated/{table}"), folder).strip()
    if found != answer:
        sys.exit(f"{table} gives {found}, and not {answer}")


def long_rows(elt: str, scratch: Path, rows: int = ROWS, memory_mib: int = 512) -> bool:
    print(f"\n{rows:,} rows of {ROW_BYTES // 1000} kB under --memory {memory_mib}MiB")
    loaded = scratch / "long"
    loaded.mkdir()
    (loaded / "main.elt").write_text(ZONES + LONG_ROWS.format(rows=rows, repeats=ROW_BYTES // 32))
    verdicts = [within_bound("compute", [elt, "run"], memory_mib, loaded)]
    for name, steps in RULES_OF_LONG_ROWS.items():
        with TemporaryDirectory(dir=scratch) as folder:
            clone(loaded, Path(folder))
            Path(folder, "result.elt").write_text(f"l2 gold.result {{\n {steps}\n}}\n")
            verdicts.append(within_bound(name, [elt, "run"], memory_mib, Path(folder)))
            query = "select count(distinct id), sum(strlen(body)) from {}"
            expect(f"{rows} {rows * ROW_BYTES}", query, "result", Path(folder))
    return all(verdicts)


def many_rules(elt: str, scratch: Path, memory_mib: int = 128) -> bool:
    print(f"\n{RULES} rules that each group {KEYS:,} keys, under --memory {memory_mib}MiB")
    folder = scratch / "many"
    folder.mkdir()
    keys = f"select value as id, md5(cast(value as string)) as code from generate_series(1, {KEYS})"
    (folder / "main.elt").write_text(f"{ZONES}l2 gold.keys {{ sql {{ {keys} }} }}\n")
    call([elt, "run"], folder)
    rule = "l2 gold.sums_{0} {{ sql {{ select code, sum(id * {0}) as total from gold.keys group by code }} }}\n"
    (folder / "rules.elt").write_text("".join(rule.format(number) for number in range(1, RULES + 1)))
    verdict = within_bound("all", [elt, "run"], memory_mib, folder)
    expect(f"{KEYS} {RULES * KEYS * (KEYS + 1) // 2}", "select count(*), sum(total) from {}", f"sums_{RULES}", folder)
    return verdict


def main(elt: str, scratch: Path) -> None:
    with TemporaryDirectory(dir=scratch) as folder:
        verdicts = [long_rows(elt, Path(folder)), many_rules(elt, Path(folder))]
    if not all(verdicts):
        sys.exit(f"that is more than {ALLOWANCE_MIB} MiB above --memory")

"""Times the load of TPC-H lineitem beside DuckDB and Polars, and checks that all three agree.

Usage: load.py ELT_BINARY. `scripts/benchmark` sets everything up and calls it.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = 3
ROWS = 6_001_215


@dataclass
class Contender:
    name: str
    command: list[str]
    # Globs of the Parquet files that it leaves.
    table: str
    totals: str


@dataclass
class Measurement:
    seconds: float
    peak_mib: float
    answer: str


def answer(contender: Contender, folder: Path) -> str:
    """The totals, and a checksum of every value in the table. A child reads them, to keep this process small."""
    script = f"""
import duckdb
print(duckdb.sql("select count(*), sum(hash(t)) from '{contender.table}' t").fetchall())
print(duckdb.sql("select * from '{contender.totals}' order by all").fetchall())
"""
    return subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True, text=True).stdout


def measure(contender: Contender, folder: Path) -> Measurement:
    folder.mkdir()
    shutil.copy(HERE / "lineitem.elt", folder)
    # No contender waits for the disk to take what the one before it left unsynced.
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(contender.command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"{contender.name} failed: {process.communicate()[1].decode()}")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    measurement = Measurement(seconds, peak_mib, answer(contender, folder))
    shutil.rmtree(folder)
    return measurement


def main(elt: str, scratch: Path) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run(
        [generator, "csv", "--scale-factor", "1", "--tables", "lineitem", "--output-dir", scratch], check=True
    )
    peer, csv = [sys.executable, str(HERE / "peers.py")], str(scratch / "lineitem.csv")
    contenders = [
        Contender(
            "elt",
            [elt, "run", "--param", f"input={scratch}"],
            "lake/trusted/lineitem/*.parquet",
            "lake/curated/pricing/*.parquet",
        ),
        Contender("DuckDB", [*peer, "duckdb", csv], "lineitem.parquet", "pricing.parquet"),
        Contender("Polars", [*peer, "polars", csv], "lineitem/**/*.parquet", "pricing.parquet"),
    ]
    results: dict[str, list[Measurement]] = {contender.name: [] for contender in contenders}
    for _ in range(ROUNDS):
        for contender in contenders:
            results[contender.name].append(measure(contender, scratch / "work"))

    answers = {run.answer for runs in results.values() for run in runs}
    if len(answers) != 1 or f"({ROWS}," not in min(answers):
        sys.exit("the answers differ:\n" + "\n".join(answers))
    medians = {name: statistics.median(run.seconds for run in runs) for name, runs in results.items()}
    print(f"{'':8}{'median':>9}{'peak memory':>14}  each round")
    for name, runs in results.items():
        rounds = ", ".join(f"{run.seconds:.2f}" for run in runs)
        print(f"{name:8}{medians[name]:>7.2f} s{max(run.peak_mib for run in runs):>10.0f} MiB  {rounds}")
    ours = medians.pop("elt")
    print(f"The answers agree. elt takes {ours / min(medians.values()):.2f} of the faster peer's time.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="elt-benchmark-") as folder:
        main(str(Path(sys.argv[1]).resolve()), Path(folder))

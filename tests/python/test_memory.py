"""Work that is larger than `--memory`, and a killed run's temporary files. `benchmarks/memory.py` measures peaks."""

import os
import signal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import Project
from test_command_source import declare, wait_until

ROWS, LENGTH = 300, 48_000
LONG_ROWS = f"select value as id, repeat(md5(cast(value as string)), {LENGTH // 32}) as body from range({ROWS})"


@pytest.mark.parametrize(
    "sql",
    [
        "select * from gold.long order by body",
        "select a.id, b.body from gold.long a join gold.long b on a.body = b.body",
        "select min(id) as id, body from gold.long group by body",
    ],
)
def test_long_rows_get_small_batches(project: Project, sql: str) -> None:
    project.declare(f"l2 gold.long {{ sql {{ {LONG_ROWS} }} }}\nl2 gold.t {{ sql {{ {sql} }} }}")
    project.run("--memory=16MiB")
    assert project.rows("select count(distinct id), sum(octet_length(body)) from gold.t") == [(ROWS, ROWS * LENGTH)]
    for path in project.folder.glob("lake/curated/t/*.parquet"):
        footer = pq.read_metadata(path)
        assert all(footer.row_group(index).num_rows < ROWS * 2 // 3 for index in range(footer.num_row_groups))


def test_long_rows_at_the_end_of_a_file_are_counted_once(project: Project) -> None:
    lines = ["bad,row\n", *(f"{id},{'x' * (LENGTH if id >= 20_000 else 1)}\n" for id in range(20_000 + ROWS))]
    project.write("in/1.csv", "id,body\n" + "".join(lines))
    project.declare("""
        stream drop.t -> bronze { path = '*.csv', format csv, load files, rejects { limit = 1 }
            columns { id: int64, body: string } }
        l2 gold.t { sql { select id, body from drop.t order by body desc, id } }""")
    assert "starts again with smaller batches" in project.call("run", "--memory=16MiB", "-vv")[1]
    assert project.rows("select count(*), count(distinct id) from gold.t") == [(20_000 + ROWS,) * 2]
    assert project.column("select line from elt.rejects") == [2]
    assert project.column("select distinct status from elt.instances") == ["succeeded"]


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_a_query_prints_an_endless_series_as_it_goes(project: Project, format: str) -> None:
    with project.start("query", "from generate_series(7, 9000000000000000000)", f"--format={format}") as process:
        assert process.stdout
        lines = [process.stdout.readline() for _ in range(20_000)]
        process.kill()
    assert all(lines) and any("20000" in line for line in lines[-20:])


def test_only_the_temporary_files_of_a_killed_run_are_removed(project: Project, tmp_path: Path) -> None:
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    project.variables["TMPDIR"] = str(temporary)
    declare(project, "import time\nprint('id\\n' + '1\\n' * 2_000_000, flush=True)\ntime.sleep(600)")
    with project.start("run") as process:
        try:
            wait_until(lambda: any(path.stat().st_size for path in temporary.rglob("output")))
            assert {path.stat().st_mode & 0o777 for path in temporary.iterdir()} == {0o700}
            project.succeed("maintain")
            assert list(temporary.rglob("output"))
        finally:
            os.kill(process.pid, signal.SIGKILL)
    assert list(temporary.rglob("output"))
    project.succeed("maintain")
    assert not list(temporary.iterdir())

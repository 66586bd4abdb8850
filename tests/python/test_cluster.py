"""A real scheduler and its executors: where the work is done, whose secrets it uses, and what a fault costs."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from project import ELT, REPOSITORY, Project
from python_steps import IDENTITY, with_script
from servers import DIRECT, HOST, NUMBERS, Cloud, Database, free_port

PIPELINE = """
stream drop.m -> bronze {
  path = '*.csv'
  format csv
  load files
  rejects { limit = 1 }
  columns { id: int64, amount: int64, email: string @pii, day: date }
}
l1 silver.m {
  from drop.m
  redact email with hash(secret('PEPPER'))
  merge by id latest amount
}
l2 gold.total { sql { select count(distinct email) as people, count(*) as n, sum(amount) as amount from silver.m } }
l2 gold.days {
  sql { select day, count(*) as n from silver.m group by day }
  slice by day on silver.m.day { parallel = 4 }
}
"""


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder, port = folder, free_port()
        self.url, self.processes = f"http://{HOST}:{port}", list[subprocess.Popen[bytes]]()
        folder.mkdir()
        self.start({}, "scheduler", "--port", str(port), "--history", "history")

    def start(self, variables: dict[str, str], *arguments: str) -> subprocess.Popen[bytes]:
        variables = {"TMPDIR": str(self.folder), "ELT_LOG": "info", **variables}
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([ELT, "cluster", *arguments], cwd=self.folder, env=variables, stderr=log)
        self.processes.append(process)
        return process

    def ask(self, path: str) -> Any:  # noqa: ANN401
        try:
            with DIRECT.open(f"{self.url}/api/{path}") as reply:
                return json.load(reply)
        except OSError:
            return []

    def add_executor(self, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        port, grpc_port = free_port(), free_port()
        ports = ["--port", str(port), "--grpc-port", str(grpc_port)]
        process = self.start(variables, "executor", "--scheduler", self.url, "--tasks", "2", *ports)
        wait_until(lambda: any(executor["port"] == port for executor in self.ask("executors")))
        return process

    def records(self) -> str:
        return "".join(path.read_text() for path in (self.folder / "history").iterdir())


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    started = Cluster(tmp_path / "cluster")
    yield started
    for process in started.processes:
        process.kill()
        process.wait()


def deliver(project: Project, batches: range, rows: int = 1000) -> None:
    """Each batch changes half of the one before it, and has one bad row."""
    project.declare(PIPELINE)
    project.variables |= {"PEPPER": "black-pepper", "ELT_TASK_BYTES": "1"}
    for batch in batches:
        ids = range(batch * rows // 2, batch * rows // 2 + rows)
        lines = "".join(f"{n},{batch},{n}@example.com,2025-01-0{n % 6 + 1}\n" for n in ids)
        project.write(f"in/{batch}.csv", f"id,amount,email,day\n{lines}bad\n")


def assert_whole(project: Project, batches: int, rows: int = 1000) -> None:
    keys, amount = (batches + 1) * rows // 2, (sum(range(batches)) + batches - 1) * rows // 2
    assert project.rows("select * from gold.total") == [(keys, keys, amount)]
    assert project.rows("select count(*), sum(n) from gold.days") == [(6, keys)]


def move_lake(project: Project, minio: Cloud) -> None:
    options = ", ".join(f"'{name}' = secret('S3_{name}')" for name in minio.options)
    project.variables |= {f"S3_{name}": value for name, value in minio.options.items()}
    project.edit("'lake/", f"'s3://one/t{next(NUMBERS)}/", "project.elt")
    for zone in ("raw", "trusted", "curated"):
        project.edit(f"/{zone}'", f"/{zone}', options = {{ {options} }}", "project.elt")


def test_the_script_of_query_shapes_on_a_lake_in_minio(project: Project, cluster: Cluster, minio: Cloud) -> None:
    """Its queries print what its snapshot holds."""
    move_lake(project, minio)
    project.variables["ELT_TASK_BYTES"] = "1"
    for _ in range(2):
        cluster.add_executor(project.variables)
    script, _ = (REPOSITORY / "tests/cases/sql/shapes.case").read_text().split("=== # A key that repeats")
    snapshot, queries = (REPOSITORY / "tests/snapshots/sql__shapes.snap").read_text(), []
    for section in script.split("\n=== "):
        line, _, text = section.partition("\n")
        match line.split():
            case ["write", name]:
                project.write(name, text)
            case ["elt", *arguments]:
                project.succeed(*arguments, "--cluster", cluster.url)
            case ["query"]:
                queries = text.splitlines()
    assert queries
    for query in queries:
        assert f"> {query}\n{project.succeed('query', query)}\n" in snapshot


def test_both_executors_work_on_a_lake_in_minio(project: Project, cluster: Cluster, minio: Cloud) -> None:
    move_lake(project, minio)
    deliver(project, range(3))
    for _ in range(2):
        cluster.add_executor(project.variables)
    project.run("--cluster", cluster.url)
    deliver(project, range(3, 5))
    report = project.run("--cluster", cluster.url)

    assert_whole(project, 5)
    counts = {"read": 2002, "rejected": 2, "inserted": 1000, "updated": 500, "unchanged": 500}
    assert report["silver.m"]["rows"].items() >= counts.items()
    assert project.column("select count(*) from elt.rejects") == [5]
    assert [node["runs_on"] for node in report.values()] == ["driver", "cluster", "cluster", "cluster"]
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    assert not (project.folder / "lake").exists()
    executors = [executor["id"] for executor in cluster.ask("executors")]
    assert len(executors) == 2
    wait_until(lambda: all(f'"executor_id":"{name}"' in cluster.records() for name in executors))
    seen = cluster.records() + (cluster.folder / "log").read_text()
    assert not any(secret in seen for secret in ("black-pepper", "not-a-real-key", "@example.com"))


def test_a_killed_executor_loses_and_doubles_no_row(project: Project, cluster: Cluster) -> None:
    deliver(project, range(8), 20_000)
    victim, _ = (cluster.add_executor(project.variables) for _ in range(2))
    with project.start("run", "--cluster", cluster.url) as run:
        # Some tasks have answered, and the others still need their rows.
        wait_until(lambda: list(project.folder.glob("lake/trusted/m/_elt/work/*-*.json")))
        victim.kill()
        assert not (project.folder / "lake/trusted/m/_delta_log").exists()
        output = run.communicate(timeout=600)
    assert run.returncode == 0, output
    assert_whole(project, 8, 20_000)
    done = "select rows_read, rows_rejected, rows_inserted from elt.instances where node = 'silver.m' and error is null"
    assert project.rows(done) == [(160_008, 8, 90_000)]
    assert len(cluster.ask("executors")) == 1


def test_a_run_says_whether_the_scheduler_or_the_executors_are_missing(project: Project, cluster: Cluster) -> None:
    deliver(project, range(2))
    with ThreadPoolExecutor() as pool:
        urls = [f"http://{HOST}:{free_port()}", cluster.url]
        no_scheduler, no_executor = pool.map(lambda url: project.fail("run", "--cluster", url), urls)
    assert f"no scheduler answers at {urls[0]}" in no_scheduler
    assert "has had no executor for 30 seconds" in no_executor
    project.run()
    assert_whole(project, 2)


@pytest.mark.parametrize(("variables", "cause"), [({}, "PEPPER"), ({"PEPPER": "white"}, "another hash key in PEPPER")])
def test_an_executor_needs_the_hash_key(
    project: Project, cluster: Cluster, variables: dict[str, str], cause: str
) -> None:
    deliver(project, range(2))
    cluster.add_executor(variables)
    assert cause in project.fail("run", "--cluster", cluster.url)
    assert not list(project.folder.glob("lake/trusted/m/*.parquet"))


def test_only_landing_publishing_and_databases_stay_with_the_run(
    project: Project, cluster: Cluster, sqlite: Database
) -> None:
    sqlite.sql("create table t (id integer); insert into t values (1), (2)")
    project.connect("sqlite", sqlite.url)
    project.declare("""
external app.t { table = 't', columns { id: int64 } }
l1 silver.t { from app.t }
l2 gold.n {
  sql { with recursive t as (select max(id) as n from silver.t union select n + 1 from t where n < 3) select * from t }
  publish to out 'n'
}""")
    _, *lines = project.succeed("run", "--dry-run", "--cluster", cluster.url).splitlines()
    assert [line.split()[2] for line in lines if "." in line] == ["driver", "cluster", "driver"]
    cluster.add_executor({})
    project.variables["ELT_TASK_BYTES"] = "1"
    assert "cannot divide `with recursive`" in project.run("--cluster", cluster.url)["gold.n"]["notes"][0]
    assert sqlite.column("select n from n order by n") == ["2", "3"]
    assert "1 rule ran on the cluster" in project.succeed("run", "--rebuild", "--cluster", cluster.url)
    assert not list(project.folder.glob("lake/*/*/_elt/work/*"))


def test_a_python_step_stays_with_the_run(project: Project, cluster: Cluster) -> None:
    with_script(project, "from silver.s\nselect id\npython 's.py' returns { id: int64 }", IDENTITY)
    cluster.add_executor({})
    project.variables["ELT_TASK_BYTES"] = "1"
    reports = project.run("--cluster", cluster.url)
    assert [reports[name]["runs_on"] for name in ("silver.s", "gold.t")] == ["cluster", "driver"]
    assert project.column("select id from gold.t order by id") == [1, 2, 3]


def test_wrong_addresses_and_taken_ports_are_named(project: Project, cluster: Cluster) -> None:
    assert "http://HOST:PORT" in project.call("run", "--dry-run", "--cluster", "https://me:x@localhost/", status=2)[1]
    wait_until(lambda: cluster.ask("state"))
    assert "choose another `--port`" in project.fail("cluster", "scheduler", "--port", cluster.url.rpartition(":")[2])


def test_executors_build_a_branch_in_its_own_folder(project: Project, cluster: Cluster) -> None:
    deliver(project, range(2), rows=100)
    project.edit("project cases", "project cases { branches = 'elsewhere' }", "project.elt")
    project.run()
    cluster.add_executor({})
    project.edit("count(*) as n from silver.m group", "2 * count(*) as n from silver.m group")
    assert project.run("--branch=try", "--cluster", cluster.url)["gold.days"]["runs_on"] == "cluster"
    assert project.column("select sum(n) from gold.days") == [150]
    assert not list(project.folder.glob("lake/**/work"))
    assert project.run("--adopt=try")["gold.days"]["action"] == "adopt"
    deliver(project, range(3), rows=100)
    project.edit("count(*) as n from silver.m group", "2 * count(*) as n from silver.m group")
    assert project.run()["gold.days"]["action"] == "slices"
    assert project.column("select sum(n) from gold.days") == [400]

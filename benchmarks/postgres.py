"""The workloads that move TPC-H `lineitem` out of PostgreSQL and into it. The server runs on the same machine."""

import importlib.util
import os
import socket
from collections.abc import Callable
from pathlib import Path

import servers
from lineitem import derived, project
from peers import COLUMNS
from race import Contender, against_peers, agree, call, clone_project, script
from servers import Database

EXTRACTED_ROWS = 2_000_000
PUBLISHED_ROWS = 1_000_000
KEY = "l_orderkey, l_linenumber"
DEFINITIONS = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
# The other tools widen decimals.
VALUES = ", ".join(f"{name}::{kind}" for name, kind in COLUMNS.items())
CHECKSUM = f"select count(*), sum(hashtextextended(row({VALUES})::text, 0)) from lineitem"

FROM_DATABASE = {
    "files { location = 'in' }": "postgres { url = secret('TPCH_URL') }",
    "path = '*.csv'\n  format csv\n  load files": "table = 'lineitem'\n  load full",
}
SINK = "sink mart: postgres { url = secret('MART_URL') }\n"
PUBLISH = "publish to mart 'lineitem'"


def url_of(database: Database) -> str:
    return f"{database.url}?sslmode=disable"


def first_rows(scratch: Path, count: int) -> Path:
    return derived(scratch, f"first-{count}.csv", f"from lineitem limit {count}")


def fill_source(source: Database, file: Path) -> None:
    source.sql(f"""
        create table lineitem ({DEFINITIONS});
        \\copy lineitem from '{file}' csv header
        vacuum freeze analyze lineitem;
    """)
    os.environ["TPCH_URL"] = url_of(source)


def writer(
    name: str, command: list[str | Path], target: Database, prepare: Callable[[Path], object] = Path.exists
) -> Contender:
    """It starts with an empty database, and with no pages that the server has yet to write."""

    def start(folder: Path) -> None:
        target.sql("drop schema public cascade; create schema public; reset role; checkpoint")
        prepare(folder)

    os.environ["MART_URL"] = url_of(target)
    return Contender(name, command, start, ["output", target.client[0], "-XAt", url_of(target), "-c", CHECKSUM])


def extract(elt: str, scratch: Path) -> None:
    file, answer = first_rows(scratch, EXTRACTED_ROWS), f"select count(*), sum(hash({VALUES})) from '{{}}'"
    with servers.postgres() as create:
        source = create()
        fill_source(source, file)
        ours, peer = project(file, "", FROM_DATABASE), script("peers", "extract_with_connectorx", url_of(source))
        contenders = [
            Contender("elt", [elt, "run"], ours, ["sql", answer.format("lake/raw/**/*.parquet")]),
            Contender("connectorx", peer, Path.exists, ["sql", answer.format("lineitem.parquet")]),
            Contender("in two parts", [*peer, "l_orderkey"], Path.exists, ["sql", answer.format("lineitem.parquet")]),
        ]
        against_peers("Extract", contenders, scratch)


def publish(elt: str, scratch: Path) -> None:
    file, built = first_rows(scratch, PUBLISHED_ROWS), scratch / "to-publish"
    rule = f"l1 silver.lineitem {{ from tpch.lineitem\n key {KEY}\n"
    built.mkdir()
    project(file, rule + "}")(built)
    call([elt, "run"], built)

    def add_publish(folder: Path) -> None:
        clone_project(elt, built, folder)
        text = (folder / "lineitem.elt").read_text()
        (folder / "lineitem.elt").write_text(text.replace(rule, f"{SINK}{rule}{PUBLISH}"))

    with servers.postgres() as create:
        target = create()
        psql: list[str | Path] = [target.client[0], "-X", "-v", "ON_ERROR_STOP=1", url_of(target)]
        psql += ["-c", f"create table lineitem ({DEFINITIONS}, primary key ({KEY}))"]
        psql += ["-c", "\\copy lineitem from rows.csv csv header", "-c", "analyze lineitem"]
        contenders = [
            writer("elt", [elt, "run"], target, add_publish),
            writer("psql", psql, target, lambda folder: os.link(file, folder / "rows.csv")),
        ]
        against_peers("Publish to a new table with a key", contenders, scratch)


def sling_command(source: Database, target: Database, closed_port: int) -> list[str | Path] | None:
    """`None` if its makers have no wheel with a binary for this machine."""
    package = importlib.util.find_spec("sling_linux_amd64")
    if package is None or package.origin is None:
        return None
    # No setting turns its check for updates off, so that goes to a proxy which refuses it.
    proxy = [f"{name}=http://{servers.HOST}:{closed_port}" for name in ("HTTP_PROXY", "HTTPS_PROXY")]
    variables = ["SLING_DISABLE_TELEMETRY=true", "SLING_HOME_DIR=.", "NO_PROXY=", "no_proxy=", *proxy]
    reads = ["--src-conn", url_of(source), "--src-stream", "public.lineitem"]
    writes = ["--tgt-conn", url_of(target), "--tgt-object", "public.lineitem", "--mode", "full-refresh"]
    return ["env", *variables, Path(package.origin).parent / "bin/sling-linux-amd64", "run", *reads, *writes]


def copy(elt: str, scratch: Path) -> None:
    file, rule = first_rows(scratch, PUBLISHED_ROWS), f"{SINK}l1 silver.lineitem {{ from tpch.lineitem\n {PUBLISH} }}"
    with servers.postgres() as create, socket.socket() as closed:
        # It is bound and does not listen, so no other program gets its port.
        closed.bind((servers.HOST, 0))
        source, target = create(), create()
        fill_source(source, file)
        dlt = script("peers", "copy_with_dlt", url_of(source), url_of(target))
        contenders = [
            writer("elt", [elt, "run"], target, project(file, rule, FROM_DATABASE)),
            writer("dlt, CSV", [*dlt, "csv"], target),
            writer("dlt, ADBC", [*dlt, "parquet"], target),
        ]
        if sling := sling_command(source, target, closed.getsockname()[1]):
            contenders.append(writer("sling", sling, target))
        against_peers("Copy from PostgreSQL to PostgreSQL", contenders, scratch)
        agree(str(source.sql(CHECKSUM)), str(target.sql(CHECKSUM)))
    if not sling:
        print("  sling was skipped, since its binary is not installed.")

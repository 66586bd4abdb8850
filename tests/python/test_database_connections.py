"""What lies between elt and a database: TLS, a pool, and a network that stops forwarding."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest
import servers
from project import Project
from servers import HOST, Database
from test_databases import stream
from test_publish import ALL, declare, load


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
def test_a_certificate_of_version_1(project: Project, kind: str) -> None:
    with getattr(servers, kind)(version=1) as create:
        database: Database = create()
        declare(project, database)
        project.write("back.elt", "external app.stock { table = 'stock', columns { sku: string } }")
        load(project, "a,1")
        query = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"
        if database.kind == "mysql":
            query = "show session status like ''Ssl_cipher''"
        column = "ssl" if database.kind == "postgres" else "Value"
        project.write(
            "tls.elt", f"external app.tls {{ query = '{query}', columns {{ used: string from '{column}' }} }}"
        )
        binding = "&channel_binding=require" if kind == "postgres" else ""
        for mode in ("prefer", "require" + binding):
            project.variables["APP_URL"] = f"{database.url}?sslmode={mode}"
            assert project.column("select sku from app.stock") == ["a"]
            assert project.column("select used not in ('', 'false') from app.tls") == [True]
        project.variables["APP_URL"] = database.url.replace(servers.QUOTED_PASSWORD, "wrong")
        assert "password" in project.fail("query", "select * from app.stock")


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_signature_of_a_handshake_is_checked(
    project: Project, tmp_path: Path, version: int, is_damaged: bool
) -> None:
    servers.certificates(tmp_path, version)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # In this version the signature is not encrypted, so the stand-in can damage it.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    with socket.create_server((HOST, 0)) as listener:
        url = f"postgres://app@{HOST}:{listener.getsockname()[1]}/d?sslmode=require"
        stream(project, Database("postgres", url, []), "id: int32", "table = 't', retry 0")
        with project.start("run") as run, listener.accept()[0] as client:
            client.recv(8)
            client.sendall(b"S")
            received, sent = ssl.MemoryBIO(), ssl.MemoryBIO()
            session = context.wrap_bio(received, sent, server_side=True)
            while not sent.pending:
                received.write(client.recv(65536))
                with suppress(ssl.SSLWantReadError):
                    session.do_handshake()
            reply = bytearray(sent.read())
            # The signature is followed only by the nine bytes of ServerHelloDone.
            reply[-10] ^= is_damaged
            client.sendall(reply)
            is_alert = client.recv(1) == b"\x15"
            client.shutdown(socket.SHUT_RDWR)
            assert ("BadSignature" in run.communicate()[1]) == is_alert == is_damaged


def test_a_short_key_is_named(project: Project, tmp_path: Path) -> None:
    files = ["-keyout", "key.pem", "-out", "own.pem", "-subj", "/CN=localhost"]
    servers.output_of(servers.program("openssl"), "req", "-x509", "-newkey", "rsa:1024", "-nodes", *files, cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    with socket.create_server((HOST, 0)) as listener:
        url = f"postgres://app@{HOST}:{listener.getsockname()[1]}/d"
        stream(project, Database("postgres", url, []), "id: int32", "table = 't', retry 0")
        with project.start("run") as run, listener.accept()[0] as client:
            client.recv(8)
            client.sendall(b"S")
            with suppress(OSError):
                context.wrap_socket(client, server_side=True).close()
            output = run.communicate()[1]
    assert "an RSA key of 1024 bits" in output and "sslmode=disable" in output


def test_money_and_unbounded_numbers_over_odbc(project: Project, odbc: Database) -> None:
    odbc.sql("""create domain cash as money;
        create table t as select 90071992547409.93::money as m, (-90071992547409.93)::cash as c,
          0.1::float8 + 0.2 as f, 1.123456789012::numeric as n""")
    stream(project, odbc, "m: decimal(18, 2), c: decimal(18, 2), f: float64, n: decimal(18, 12)")
    project.run()
    values = ("90071992547409.93", "-90071992547409.93", "0.30000000000000004", "1.123456789012")
    assert project.rows("select * from silver.t") == [tuple(map(Decimal, values))]


def test_everything_through_a_pool(project: Project, postgres: Database, pgbouncer: Database) -> None:
    postgres.sql("""create type mood as enum ('calm');
        create table t (id int, mood mood, seen timestamptz, span interval);
        insert into t values (1, 'calm', '2025-01-01 10:00Z', '1 day');
        create table copy (id int primary key, mood mood, seen timestamptz)""")
    project.connect("postgres", pgbouncer.url)
    project.edit("project cases", "project cases { ledger = secret('APP_URL') }", "project.elt")
    project.declare("""
stream app.t -> bronze {
  table = 't'
  load watermark seen { start = '2025-01-01', window = 1d }
  key id
  retry 0
  columns { id: int32, mood: string, seen: timestamptz }
}
l1 silver.t {\n from app.t\n merge by id\n retry 0\n publish to out 'copy'\n}""")
    for number in (2, 3, 4):
        postgres.sql(f"insert into t values ({number}, 'calm', '2025-01-0{number} 10:00Z')")
        project.run("--now=2025-01-06T00:00:00Z")
        assert postgres.sql("select * from copy order by id") == postgres.sql(
            "select id, mood, seen from t order by id"
        )
    assert project.column("select distinct status from elt.instances") == ["succeeded"]
    for _ in range(3):
        left = "select current_setting('timezone'), (select count(*) from pg_prepared_statements)"
        assert pgbouncer.sql(left) == [("Pacific/Chatham", "0")]


class Network:
    """A proxy. The first connection that sends `trigger` goes silent, and with `is_total` all others too."""

    def __init__(self, port: int, trigger: bytes, is_total: bool) -> None:
        self.port, self.trigger, self.is_total = port, trigger, is_total
        self.seconds_per_byte = 0.0
        self.sockets: list[socket.socket] = []
        self.silent: set[socket.socket] = set()

    def accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection((HOST, self.port))]
                self.sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self.forward, args=pair, daemon=True).start()

    def forward(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(16384):
                if self.trigger in data and not self.silent:
                    self.silent = {source, sink}
                if source in self.silent or (self.silent and self.is_total):
                    return
                sink.sendall(data)
                time.sleep(len(data) * self.seconds_per_byte)
            sink.shutdown(socket.SHUT_WR)


def impatient(database: Database) -> Database:
    """Without TLS, so that the network sees the statements."""
    more = ";SSLmode=disable;" if database.kind == "odbc" else "?sslmode=disable&"
    return replace(database, url=f"{database.url}{more}connect_timeout=2")


@contextmanager
def going_silent(database: Database, trigger: str, is_total: bool = False) -> Iterator[tuple[Database, Network]]:
    network = Network(database.port, trigger.encode(), is_total)
    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=network.accept, args=(listener,), daemon=True).start()
        url = database.url.replace(str(database.port), str(listener.getsockname()[1]))
        try:
            yield impatient(replace(database, url=url)), network
        finally:
            for one in [listener, *network.sockets]:
                with suppress(OSError):
                    one.shutdown(socket.SHUT_RDWR)
                one.close()


every_server = pytest.mark.parametrize("database", ["postgres", "mysql", "real_mysql", "odbc"], indirect=True)


@every_server
def test_a_publish_that_goes_silent_is_tried_again(project: Project, database: Database) -> None:
    # By then its session holds the target's lock, which the next attempt needs.
    with going_silent(database, "elt_staging") as (reached, _):
        declare(project, reached)
        load(project, "a,1")
    assert database.sql(ALL) == [("a", "1")]
    assert "stopped answering" in project.column("select error from elt.instances where status = 'failed'")[0]


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_a_publish_goes_on_when_the_network_is_back(project: Project, database: Database) -> None:
    with going_silent(database, "elt_staging", is_total=True) as (reached, network):
        declare(project, reached)
        project.write("in/t.csv", "sku,qty\na,1\n")
        with project.start("run") as run:
            assert run.stderr and any("stopped answering" in line for line in run.stderr)
            network.is_total = False
            run.communicate()
    assert run.returncode == 0 and database.sql(ALL) == [("a", "1")]


@every_server
def test_a_server_that_vanishes_is_given_up(project: Project, database: Database) -> None:
    with going_silent(database, "answer", is_total=True) as (reached, _):
        stream(project, reached, "answer: int32", "query = 'select 42 as answer', retry 1 every 10ms")
        project.fail("run")
    first, second = project.column("select error from elt.instances order by id")
    assert "stopped answering" in first and "cannot connect" in second


@pytest.mark.parametrize("database", ["postgres", "pgbouncer", "mysql", "real_mysql", "odbc"], indirect=True)
def test_a_slow_query_is_awaited(project: Project, database: Database) -> None:
    nap = "sleep(5)" if database.kind == "mysql" else "pg_sleep(5)::text"
    stream(project, impatient(database), "id: int32", f"query = 'select 1 as id, {nap} as nap', retry 0")
    project.run()
    assert project.column("select id from silver.t") == [1]


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_a_slow_upload_is_awaited(project: Project, database: Database) -> None:
    with going_silent(database, "is never sent") as (reached, network):
        network.seconds_per_byte = 1e-5
        declare(project, reached, "retry 0")
        load(project, "\n".join(f"{'x' * 1000},{number}" for number in range(400)))
    assert database.column("select count(*) from stock") == ["400"]


def test_a_query_that_fills_its_pool_is_awaited(project: Project, postgres: Database) -> None:
    with servers.pgbouncer(postgres, size=1) as pooled:
        hasty = replace(pooled, url=f"{pooled.url}?connect_timeout=1")
        stream(project, hasty, "id: int32", "query = 'select 1 as id from pg_sleep(12)', retry 0")
        project.run()
    assert project.column("select id from silver.t") == [1]


def test_silence_has_a_limit_where_the_server_cannot_be_asked(project: Project, postgres: Database) -> None:
    postgres.sql(f"alter database {postgres.name} connection limit 1")
    with going_silent(postgres, "answer") as (reached, _):
        limited = replace(reached, url=f"{reached.url}&max_silence=2")
        stream(project, limited, "answer: int32", "query = 'select 42 as answer', retry 0")
        assert "has sent nothing for 2 seconds" in project.fail("run")

"""Meltano's `tap-postgres` and Airbyte's `source-faker`, which `scripts/test` installs."""

from project import Project
from servers import HOST, PASSWORD, TOOLS, Database, program

QUIET = "variables = { DO_NOT_TRACK = '1' }"


def installed(name: str) -> str:
    return program(name, TOOLS / name / "bin", only_there=True)


def test_tap_postgres(project: Project, postgres: Database) -> None:
    postgres.sql("""
        create table orders (id bigint primary key, total numeric(30, 10), changed timestamptz);
        insert into orders values (1, 12345678901234567890.0123456789, '2025-03-01Z'), (2, 2, '2025-03-02Z');
        create table visits (page text);
        insert into visits values ('home'), ('home');
        create table regions (name text primary key);
        insert into regions values ('north')""")
    project.variables["APP_PASSWORD"] = PASSWORD
    login = f"host = '{HOST}', port = {postgres.port}, user = 'app', database = '{postgres.name}'"
    config = f"config = {{ {login}, password = secret('APP_PASSWORD') }}"
    project.write("source.elt", f"source app: singer {{ run = ['{installed('tap-postgres')}'], {QUIET}, {config} }}")
    project.declare("""
        stream app.orders -> bronze {
          table = 'public-orders'
          load state { cursor = 'changed' }
          columns { id: int64, total: decimal(30, 10), changed: timestamptz }
        }
        stream app.visits -> bronze { table = 'public-visits', load state, columns { page: string } }""")
    project.write("inferred.elt", project.succeed("infer", "app", "public-reg*"))
    project.run()
    postgres.sql("""
        insert into orders values (3, 3, '2025-03-02Z'), (9007199254740993, 4, '2025-03-03Z');
        insert into visits values ('home');
        update regions set name = 'south'""")
    # The tap sends the row at its bookmark again, but not the one before it.
    counts = project.run()["app.orders"]["rows"]
    assert (counts["read"], counts["inserted"]) == (3, 2)
    assert project.column("select id from app.orders order by id") == [1, 2, 3, 9007199254740993]
    exact = project.column("select cast(total as varchar) from app.orders where id = 1")
    assert exact == ["12345678901234567890.0123456789"]
    assert project.column("select page from app.visits") == ["home"] * 3
    assert project.column("select name from app.public_regions") == ["south"]
    assert not project.holds(PASSWORD)


def test_source_faker(project: Project) -> None:
    config = "config = { count = 25, seed = 1, records_per_slice = 10, parallelism = 1, always_updated = false }"
    project.write("source.elt", f"source fake: airbyte {{ run = ['{installed('source-faker')}'], {QUIET}, {config} }}")
    project.declare(project.succeed("infer", "fake", "*"))
    assert {node["state"] for node in project.run().values()} == {"succeeded"}
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    for stream in ("users", "products"):
        assert project.column(f"select id from fake.{stream} order by id") == list(range(1, 26))
    assert project.column("select count(*) = count(distinct id) and count(*) > 0 from fake.purchases") == [True]

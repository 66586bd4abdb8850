"""A target belongs to one publish of one lake, however it is spelled."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from project import Project
from servers import Cloud, Database

NODE = "gold.t->out"


@dataclass
class Target:
    name: str
    read: Callable[[], str]


def publish(project: Project, target: Target, total: int) -> None:
    project.declare(f"l2 gold.t {{\n sql {{ select {total} as total }}\n publish to out '{target.name}'\n}}")


def files_target(project: Project, place: str, name: str) -> Target:
    project.write("connections.elt", f"sink out: files {{ {place} }}\nsource back: files {{ {place} }}")
    reader = Project(project.folder.parent / "reader")
    kind = name.rsplit(".", 1)[1]
    reader.write("connections.elt", f"source back: files {{ {place} }}")
    reader.declare(f"external back.t {{ path = '{name}', format {kind}, columns {{ total: int64 }} }}")
    reader.variables = project.variables
    return Target(name, lambda: str(reader.column("select total from back.t")[0]))


@pytest.fixture(params=["postgres", "mysql", "sqlite", "file", "minio", "azurite"])
def target(request: pytest.FixtureRequest, project: Project, tmp_path: Path) -> Target:
    """It lies outside the project's folder."""
    if request.param == "file":
        return files_target(project, f"location = '{tmp_path}/out'", "t.csv")
    server: Database | Cloud = request.getfixturevalue(request.param)
    if isinstance(server, Database):
        project.connect(server.kind, server.url)
        return Target("t", lambda: server.column("select total from t")[0])
    project.variables |= {name.upper().replace("_", "") + "X": value for name, value in server.options.items()}
    options = ", ".join(f"'{name}' = secret('{name.upper().replace('_', '')}X')" for name in server.options)
    place = f"location = '{server.scheme}://one/{tmp_path.name}', options = {{ {options} }}"
    return files_target(project, place, "t.parquet" if server.scheme == "s3" else "t.csv")


def copy_of(project: Project, name: str) -> Project:
    copy = Project(project.folder.parent / name)
    shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
    copy.variables = project.variables
    return copy


def test_a_copy_of_the_lake_takes_no_target_over(project: Project, target: Target) -> None:
    publish(project, target, 1)
    project.run()
    copy = copy_of(project, "copy")
    assert copy.run()[NODE]["state"] == "fresh"
    publish(copy, target, 100)
    assert "it belongs to `gold.t` of the project `cases`" in copy.fail("run")
    assert f"elt run -s '{NODE}' --rebuild" in copy.fail("run", "--rebuild")
    assert target.read() == "1"
    assert "took the target over" in copy.run("-s", NODE, "--rebuild")[NODE]["notes"][0]
    assert "it belongs to" in project.fail("run") and target.read() == "100"
    project.run("-s", "*->*", "--rebuild")
    assert target.read() == "1"


def test_two_copies_of_a_lake_at_one_path(project: Project, target: Target) -> None:
    publish(project, target, 1)
    project.run()
    image = copy_of(project, "image")
    publish(project, target, 2)
    project.run()
    shutil.rmtree(project.folder)
    image.folder.rename(project.folder)
    publish(project, target, 100)
    assert "a copy of it has published" in project.fail("run")
    assert f"elt run -s '{NODE}' --rebuild" in project.fail("run", "--rebuild")
    assert target.read() == "2"
    project.run("-s", NODE, "--rebuild")
    assert target.read() == "100"


def test_a_log_that_no_longer_has_the_published_version(project: Project, sqlite: Database) -> None:
    project.connect(sqlite.kind, sqlite.url)
    target = Target("t", lambda: sqlite.column("select total from t")[0])
    publish(project, target, 1)
    project.run()
    project.edit("\n publish to out 't'", "")
    for total in (2, 3):
        project.edit(f"select {total - 1}", f"select {total}")
        project.run()
    for entry in project.folder.glob("lake/*/t/_delta_log/*.json"):
        os.utime(entry, (0, 0))
    project.succeed("maintain")
    assert not list(project.folder.glob(f"lake/*/t/_delta_log/{0:020}.json"))
    publish(project, target, 4)
    project.run()
    assert target.read() == "4"


def test_another_project_takes_no_target_over(project: Project, target: Target) -> None:
    other = copy_of(project, "other")
    other.edit("project cases", "project other", "project.elt")
    publish(project, target, 1)
    project.run()
    publish(other, target, 100)
    assert "it belongs to" in other.fail("run") and target.read() == "1"


def test_a_lake_that_is_moved_or_built_anew_goes_on(project: Project, target: Target) -> None:
    publish(project, target, 1)
    project.run()
    (project.folder / "lake").rename(project.folder / "moved")
    project.edit("'lake/", "'moved/", "project.elt")
    publish(project, target, 2)
    project.run()
    shutil.rmtree(project.folder / "moved")
    publish(project, target, 3)
    project.run()
    project.edit("gold.t", "gold.renamed")
    project.edit("select 3", "select 4")
    project.run()
    assert target.read() == "4"


def test_a_project_is_copied_with_its_targets(project: Project) -> None:
    project.declare("""sink db: sqlite { url = 'mart.db' }\nsink out: files { location = 'out' }
l2 gold.t {\n sql { select 1 as total }\n publish to db 't'\n publish to out 't.csv'\n}""")
    project.run()
    copy = copy_of(project, "copy")
    copy.edit("select 1", "select 2")
    copy.run()
    assert [(one.folder / "out/t.csv").read_text() for one in (project, copy)] == ["total\n1\n", "total\n2\n"]


def test_a_record_of_an_earlier_release_gets_its_owner(project: Project, sqlite: Database) -> None:
    project.connect(sqlite.kind, sqlite.url)
    target = Target("t", lambda: sqlite.column("select total from t")[0])
    publish(project, target, 1)
    project.run()
    sqlite.sql("drop table elt_owners")
    copy = copy_of(project, "copy")
    assert project.run()[NODE]["state"] == "fresh"
    publish(copy, target, 100)
    assert "it belongs to" in copy.fail("run") and target.read() == "1"


@pytest.mark.parametrize(
    ("database", "spelling"),
    [("postgres", "public.t"), ("postgres", '"t"'), ("mysql", "{}.`t`"), ("sqlite", "main.T"), ("odbc", "public.t")],
    indirect=["database"],
)
def test_two_spellings_of_one_table(project: Project, database: Database, spelling: str) -> None:
    project.connect(database.kind, database.url)
    project.write("again.elt", f"sink again: {database.kind} {{ url = secret('APP_URL') }}")
    first = "l2 gold.a {\n sql { select 1 as id }\n publish to out 't'\n}\n"
    second = f"l2 gold.b {{\n sql {{ select 2 as id }}\n publish to again '{spelling.format(database.name)}'\n}}"
    project.declare(first + second)
    assert "publishes to the same target" in project.fail("run")
    stored = database.column("select id from t")
    project.fail("run", "-s", "*->*", "--rebuild")
    assert database.column("select id from t") == stored
    project.declare(second if stored == ["1"] else first)
    project.run()
    assert database.column("select id from t") != stored


def test_a_respelled_target_stays_its_owners(project: Project, postgres: Database) -> None:
    project.connect(postgres.kind, postgres.url)
    project.declare("""l2 gold.a {\n sql { select 1 as id }\n publish to out 'a'\n}
l2 gold.b {\n sql { select 2 as id }\n publish to out 'b'\n}""")
    project.run()
    project.edit("'a'", "'public.a'")
    project.edit("'b'", "'a'")
    assert "publishes to the same target" in project.fail("run", "-s", "gold.b")
    assert postgres.column("select id from a") == ["1"]
    project.edit("'public.a'", "'archive.a'")
    project.run()
    assert postgres.sql("select * from a, archive.a as old") == [("2", "1")]


def test_a_table_further_along_the_search_path(project: Project, postgres: Database) -> None:
    postgres.sql("create schema app; create table public.t (id bigint)")
    project.connect(postgres.kind, postgres.url)
    project.declare("""l2 gold.a {\n sql { select 1 as id }\n publish to out 't'\n}
l2 gold.b {\n sql { select 2 as id }\n publish to out 'public.t'\n}""")
    assert "publishes to the same target" in project.fail("run")


def test_two_spellings_of_one_file(project: Project) -> None:
    (project.folder / "out").mkdir()
    (project.folder / "link").symlink_to("out")
    project.declare("""sink one: files { location = 'out' }\nsink two: files { location = './link/a' }
l2 gold.a {\n sql { select 1 as id }\n publish to one 'a/t.csv'\n}
l2 gold.b {\n sql { select 2 as id }\n publish to two 't.csv'\n}""")
    assert "publishes to the same file" in project.fail("run")
    assert list((project.folder / "out").iterdir()) == []

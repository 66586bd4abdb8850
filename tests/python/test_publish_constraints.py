"""A publish works within the target's foreign keys and unique columns, and within its user's privileges."""

import shutil
from dataclasses import replace

import pytest
from project import Project
from servers import PASSWORD, Database
from test_publish import ALL, NODE, declare, load, with_mysql_itself

whole_or_not = pytest.mark.parametrize("options", [[], ["--rebuild"]], ids=["the change", "all rows"])
every_server = pytest.mark.parametrize("database", ["postgres", "mysql", "odbc"], indirect=True)


def send(project: Project, rows: str, options: list[str]) -> list[str]:
    """The notes of the publish."""
    project.write("in/t.csv", f"sku,qty\n{rows}\n")
    notes: list[str] = project.run(*options)[NODE].get("notes", [])
    return notes


@with_mysql_itself
@whole_or_not
def test_a_target_that_refers_to_itself(project: Project, database: Database, options: list[str]) -> None:
    database.sql("""
        create table stock (sku int primary key, qty int, foreign key (qty) references stock (sku) on delete cascade);
        create table notes (sku int primary key, foreign key (sku) references stock (sku) on delete cascade)""")
    declare(project, database, columns="sku: int32, qty: int32?")
    load(project, "1,NULL\n2,NULL")
    load(project, "1,NULL\n2,NULL\n3,2")
    database.sql("insert into notes values (3)")
    # Row 3 moves from a row that goes to one that comes.
    assert send(project, "1,NULL\n3,4\n4,1", options) == []
    stored = [("1", "NULL"), ("3", "4"), ("4", "1")]
    assert sorted(database.sql(ALL)) == stored and database.column("select sku from notes") == ["3"]
    project.write("in/t.csv", "sku,qty\n1,NULL\n3,4\n")
    assert "would also delete rows that stay" in project.fail("run", *options)
    assert sorted(database.sql(ALL)) == stored and database.column("select sku from notes") == ["3"]
    assert send(project, "1,NULL", options) == [] and database.sql(ALL) == stored[:1]


@whole_or_not
def test_a_cascade_that_comes_back_through_another_table(
    project: Project, postgres: Database, options: list[str]
) -> None:
    declare(project, postgres, columns="sku: int32, qty: int32?")
    load(project, "1,NULL\n2,7")
    postgres.sql("""create table bins (id int primary key, sku int references stock on delete cascade);
        insert into bins values (7, 1);
        alter table stock add foreign key (qty) references bins on delete cascade, add remark text;
        update stock set remark = 'kept'""")
    send(project, "2,NULL", options)
    assert postgres.sql("select * from stock") == [("2", "NULL", "kept")]


@with_mysql_itself
@pytest.mark.parametrize(("key", "options"), [("key sku", []), ("key sku", ["--rebuild"]), ("", [])])
def test_rows_swap_their_unique_values(project: Project, database: Database, key: str, options: list[str]) -> None:
    database.sql("create table stock (sku int primary key, qty int unique)")
    declare(project, database, key, "sku: int32, qty: int32")
    load(project, "1,1\n2,2\n3,3")
    assert send(project, "1,2\n2,1\n4,4", options) == []
    assert sorted(database.sql(ALL)) == [("1", "2"), ("2", "1"), ("4", "4")]
    # Replacing the rows would now lose something.
    database.sql("alter table stock add remark text; update stock set remark = 'kept'")
    project.write("in/t.csv", "sku,qty\n1,1\n2,2\n4,4\n")
    project.fail("run", *options)
    assert database.column("select remark from stock") == ["kept"] * 3


def as_administrator(database: Database) -> Database:
    return replace(database, client=[word.replace("set role app", "reset role") for word in database.client])


def restricted_user(database: Database, on_target: str) -> Database:
    """It may change the rows of `stock` and `elt_published`, and may create only temporary tables."""
    user = f"{database.name}_user"
    create = f"create role {user} login password '{PASSWORD}'"
    if database.kind == "mysql":
        create = f"""create user {user} identified by '{PASSWORD}';
            grant create temporary tables on {database.name}.* to {user}"""
    as_administrator(database).sql(f"""{create}; grant {on_target} on stock to {user};
        grant select, insert, delete on elt_published to {user}""")
    return replace(database, url=database.url.replace("//app:", f"//{user}:").replace("Uid=app", f"Uid={user}"))


@every_server
@pytest.mark.parametrize("has_owners", [False, True])
def test_a_user_who_may_not_record_the_owner(project: Project, database: Database, has_owners: bool) -> None:
    declare(project, database)
    load(project, "a,1")
    if not has_owners:
        database.sql("drop table elt_owners")
    declare(project, restricted_user(database, "select, insert, update, delete"))
    shutil.copytree(project.folder / "lake", project.folder / "copy")
    (note,) = send(project, "a,2", [])
    assert database.sql(ALL) == [("a", "2")] and project.run()[NODE]["notes"] == [note]

    project.edit("'lake/", "'copy/", "project.elt")
    project.write("in/t.csv", "sku,qty\na,666\n")
    assert "a copy of it has published" in project.fail("run")
    project.edit("'copy/", "'lake/", "project.elt")

    as_administrator(database).sql(note.split("administrator run: ")[1])
    assert send(project, "a,30", []) == []
    assert as_administrator(database).column("select node from elt_owners") == [NODE]


@every_server
def test_a_user_who_may_not_update(project: Project, database: Database) -> None:
    database.sql("create table stock (sku varchar(9) primary key, qty int)")
    declare(project, database, "")
    load(project, "a,1")
    declare(project, restricted_user(database, "select, insert, delete"), "")
    load(project, "a,2")
    assert database.sql(ALL) == [("a", "2")]
    database.sql("alter table stock add remark text")
    project.write("in/t.csv", "sku,qty\na,30\n")
    assert "the sink's user needs `select`, `insert`, `update`" in project.fail("run")

"""Which files of a source land, and when a file counts as changed."""

import json
import os
import time
from pathlib import Path

import pytest
from project import Project


def declare(project: Project, path: str = "**/*.csv", load: str = "load files") -> None:
    project.declare(f"""
stream drop.items -> bronze {{ path = '{path}', format csv, {load}, columns {{ id: int64 }} }}
l1 silver.items {{ from drop.items }}""")


def run(project: Project) -> list[int]:
    project.run()
    return project.column("select id from silver.items order by id")


def write_at_one_time(project: Project, name: str, text: str) -> None:
    project.write(name, text)
    os.utime(project.folder / name, (1_600_000_000, 1_600_000_000))


@pytest.mark.parametrize("load", ["load files", "load full"])
def test_a_file_that_keeps_its_size_and_time_is_seen_to_change(project: Project, load: str) -> None:
    declare(project, load=load)
    for number in 4, 5, 6:
        write_at_one_time(project, "in/a.csv", f"id\n{number}\n")
        assert run(project) == [number]
    (project.folder / "in/a.csv").chmod(0o600)
    assert project.run()["drop.items"]["state"] == "fresh"


def test_an_external_that_keeps_its_size_and_time_is_seen_to_change(project: Project) -> None:
    project.declare("""
external drop.items { path = 'a.csv', format csv, columns { id: int64 } }
l1 silver.items { from drop.items }""")
    for number in 4, 5:
        write_at_one_time(project, "in/a.csv", f"id\n{number}\n")
        assert run(project) == [number]


def test_a_version_of_the_first_release_lands_only_a_file_that_changed(project: Project) -> None:
    declare(project)
    write_at_one_time(project, "in/a.csv", "id\n4\n")
    # That release's versions are trusted for files that last changed in a second before they landed.
    time.sleep(1.1)
    run(project)
    path = project.folder / "lake/raw/drop/items/_elt/0000000001.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    manifest["files"][0]["version"] = manifest["files"][0]["version"].split(" ")[0]
    path.write_text(json.dumps(manifest))
    assert project.run()["drop.items"]["state"] == "fresh"
    write_at_one_time(project, "in/a.csv", "id\n5\n")
    assert run(project) == [5]


def test_links_give_each_file_once(project: Project) -> None:
    declare(project)
    source = project.folder / "in"
    project.write("in/march/a.csv", "id\n1\n")
    project.write("elsewhere/b.csv", "id\n2\n")
    links = {"current": "march", "a.csv": "march/a.csv", "march/up": "..", "shared": "../elsewhere", "lake": "../lake"}
    for name, target in links.items():
        (source / name).symlink_to(target)
    assert run(project) == [1, 2]
    (source / "also_shared").symlink_to("../elsewhere")
    assert run(project) == [1, 2]
    assert project.column("select _file from drop.items order by id") == ["march/a.csv", "shared/b.csv"]


def test_hard_links_are_files_of_their_own(project: Project) -> None:
    declare(project)
    project.write("in/monday.csv", "id\n1\n")
    os.link(project.folder / "in/monday.csv", project.folder / "in/tuesday.csv")
    assert run(project) == [1, 1]


def test_wildcards_pass_over_unfinished_files_and_markers(project: Project) -> None:
    declare(project, "**/*")
    for name in "_temporary/0/part.csv", "d=1/_temporary/1/part.csv", "_committed_77", "_SUCCESS", "x.csv._COPYING_":
        project.write(f"in/{name}", "id\n99\n")
    for number, name in enumerate(["_orders.csv", "_day=1/part.csv", "_metadata.csv"]):
        project.write(f"in/{name}", f"id\n{number}\n")
    assert run(project) == [0, 1, 2]
    declare(project, "_temp*/0/*.csv")
    assert run(project) == [0, 1, 2, 99]


def test_a_named_pipe_is_passed_over_or_refused(project: Project) -> None:
    declare(project)
    project.write("in/a.csv", "id\n1\n")
    os.mkfifo(Path(project.folder, "in/pipe.csv"))
    assert run(project) == [1]
    declare(project, "pipe.csv")
    assert "pipe.csv: it is a pipe" in project.fail("run")


def test_a_moved_folder_does_not_land_again(project: Project) -> None:
    declare(project)
    source = project.folder / "in"
    project.write("in/cur/a.csv", "id\n1\n")
    assert run(project) == [1]
    (source / "cur").rename(source / "2025")
    assert run(project) == [1]
    (source / "cur").symlink_to("2025")
    assert run(project) == [1]
    project.write("in/2025/a.csv", "id\n2\n")
    assert run(project) == [2]
    project.write("in/copy/a.csv", "id\n2\n")
    assert run(project) == [2, 2]


@pytest.mark.parametrize("load", ["load files", "load files { changed = add }"])
@pytest.mark.parametrize("next_name", ["a.csv", "b.csv"])
def test_a_link_may_move_on_while_another_stays(project: Project, load: str, next_name: str) -> None:
    declare(project, load=load)
    source = project.folder / "in"
    project.write("store/d1/a.csv", "id\n1\n")
    project.write(f"store/d2/{next_name}", "id\n2\n")
    source.mkdir(exist_ok=True)
    for name in "latest", "d1":
        (source / name).symlink_to("../store/d1")
        assert run(project) == [1]
    (source / "latest").unlink()
    (source / "latest").symlink_to("../store/d2")
    assert run(project) == [1, 2]
    (source / "d2").symlink_to("../store/d2")
    project.succeed("reload", "drop.items")
    assert run(project) == [1, 2]


@pytest.mark.parametrize("path", ["{_eu,us}/*.csv", "{us,_e*}/*.csv", "{*,_eu}/{*.csv,.x}"])
def test_a_choice_may_name_a_hidden_folder(project: Project, path: str) -> None:
    declare(project, path)
    for number, folder in enumerate(["_eu", "us", "_temporary"]):
        project.write(f"in/{folder}/a.csv", f"id\n{number}\n")
    assert run(project) == [0, 1]

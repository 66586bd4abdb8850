"""A stream that has lost its newest manifests looks whole. Its readers notice, and do not drop those batches' rows."""

import shutil
from pathlib import Path

import pytest
from project import Project

LOST = "has lost manifests of `drop.items` that `silver.items` has read"


def start(project: Project, load: str = "files", steps: str = "") -> Path:
    """Lands three batches, and leaves the source empty. Gives the folder of the manifests."""
    project.declare(f"""
stream drop.items -> bronze {{ path = '*.csv', format csv, load {load}, columns {{ id: int64 }} }}
l1 silver.items {{\n from drop.items\n {steps}\n}}""")
    for number in 1, 2, 3:
        deliver(project, number)
        project.run()
        (project.folder / f"in/{number}.csv").unlink()
    return project.folder / "lake/raw/drop/items/_elt"


def deliver(project: Project, *numbers: int) -> None:
    for number in numbers:
        project.write(f"in/{number}.csv", f"id\n{number}\n")


def lose_newest(manifests: Path) -> None:
    max(manifests.glob("0*.json")).unlink()


def ids(project: Project) -> list[int]:
    return project.column("select id from silver.items order by id")


@pytest.mark.parametrize("steps", ["", "merge by id"])
@pytest.mark.parametrize("has_new_file", [False, True])
def test_a_lost_manifest_is_refused_until_it_is_restored(project: Project, steps: str, has_new_file: bool) -> None:
    manifests = start(project, steps=steps)
    copy = shutil.copytree(manifests, project.folder / "copy")
    lose_newest(manifests)
    if has_new_file:
        deliver(project, 4)
    for command in "verify", "run", "verify":
        assert LOST in project.fail(command)
    assert ids(project) == [1, 2, 3]
    shutil.rmtree(manifests)
    copy.rename(manifests)
    deliver(project, 4)
    project.run()
    assert ids(project) == [1, 2, 3, 4]


def test_a_rebuild_accepts_the_loss(project: Project) -> None:
    shutil.rmtree(start(project))
    deliver(project, 4)
    assert "`elt run -s silver.items --rebuild`" in project.fail("run")
    project.run("-s", "silver.items", "--rebuild")
    project.succeed("verify")
    assert ids(project) == [4]


def test_a_lost_discard_does_not_bring_its_batch_back(project: Project) -> None:
    manifests = start(project)
    project.succeed("discard", "drop.items", "3")
    project.run()
    lose_newest(manifests)
    assert LOST in project.fail("run") and ids(project) == [1, 2]


def test_files_that_land_again_are_no_loss(project: Project) -> None:
    shutil.rmtree(start(project))
    deliver(project, 1, 2, 3, 4)
    project.run("--dry-run")
    project.run()
    assert ids(project) == [1, 2, 3, 4]


def test_a_new_extract_takes_the_place_of_a_lost_one(project: Project) -> None:
    lose_newest(start(project, "full"))
    assert LOST in project.fail("run", "-s", "silver.items")
    deliver(project, 4)
    project.run()
    assert ids(project) == [4]


def test_a_merge_needs_every_extract(project: Project) -> None:
    lose_newest(start(project, "full", "merge by id"))
    deliver(project, 4)
    assert LOST in project.fail("run") and ids(project) == [1, 2, 3]


@pytest.mark.parametrize("edit", [("lake/raw", "lake/other", "project.elt"), ("drop.items", "drop.other", "main.elt")])
def test_a_new_location_or_name_starts_empty(project: Project, edit: tuple[str, str, str]) -> None:
    start(project)
    project.edit(*edit)
    project.succeed("verify")
    deliver(project, 4)
    project.run()
    assert ids(project) == [4]

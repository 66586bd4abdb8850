"""What the tests of the folders in `tests/fixtures` share."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest
from project import REPOSITORY, Project

FIXTURES = REPOSITORY / "tests/fixtures"

Tables = dict[str, list[tuple[Any, ...]]]

either_way = pytest.mark.parametrize("source", [(), ("--plan=plan.json",)], ids=["text", "plan"])


def copy_fixture(fixture: Path, project: Project) -> None:
    (project.folder / "project.elt").unlink()
    shutil.copytree(fixture, project.folder, dirs_exist_ok=True)


def files(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tables(project: Project, names: Iterable[str]) -> Tables:
    return {name: sorted(project.rows(f"select * from {name}")) for name in names}


def assert_unchanged(fixture: Path, expected: str) -> None:
    digest = hashlib.sha256()
    for name, content in sorted(files(fixture).items()):
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    assert digest.hexdigest() == expected, "restore it from git: a new format version gets a fixture of its own"

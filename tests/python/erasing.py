"""Erases a person, and searches a project's folder for what is left of them."""

import gzip
import io
import json
import zipfile
from typing import Any

import fastavro
import pyarrow.parquet
from project import Project

GONE = "gone.person@example.com"


def erase(project: Project, stream: str, *more: str, status: int = 0) -> dict[str, dict[str, Any]]:
    """The report of each node. By default it erases `GONE` from the column `email`."""
    chosen = [] if "--column" in more else ["--column", "email", "--value", GONE]
    out, err = project.call("erase", stream, *chosen, *more, "--yes", "--format=json", status=status)
    assert GONE not in out + err
    return {node["name"]: node for node in json.loads(out)["nodes"]}


def unpacked(content: bytes) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        return unpacked(gzip.decompress(content))
    if content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(unpacked(archive.read(name)) for name in archive.namelist())
    if content.startswith(b"PAR1"):
        return content + repr(pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()).encode()
    if content.startswith(b"Obj\1"):
        return repr(list(fastavro.reader(io.BytesIO(content)))).encode()
    return content.replace(b"\0", b"")


def holders(project: Project, text: str = "gone.person") -> list[str]:
    """The paths outside the source that have the text in their name or their content."""
    paths = {str(path.relative_to(project.folder)): path for path in project.folder.rglob("*")}
    return sorted(
        name
        for name, path in paths.items()
        if not name.startswith("in/")
        and (text in name or path.is_file() and text.encode() in unpacked(path.read_bytes()))
    )

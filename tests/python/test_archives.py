"""Zip archives, whose entries `member` chooses."""

import gzip
import io
import struct
import subprocess
import zipfile
from collections.abc import Mapping

import pyarrow as pa
import pytest
from project import Project
from test_formats import declare, parquet, workbook

ALL = "member = '**/*.csv'"


def archive(entries: Mapping[str, str | bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as packed:
        for name, content in entries.items():
            packed.writestr(name, content)
    return file.getvalue()


def with_directory_field(content: bytes, offset: int, value: bytes) -> bytes:
    """Changes the first entry's record in the central directory."""
    start = content.index(b"PK\1\2") + offset
    return content[:start] + value + content[start + len(value) :]


def failure(project: Project, content: bytes, more: str = ALL) -> str:
    project.write("in/t.zip", content)
    declare(project, "t.zip", "csv", "id: int64", more)
    return " ".join(project.fail("query", "select * from drop.t").split())


def test_rows_and_rejects_name_their_entries(project: Project) -> None:
    entries = {
        "more/b.csv": "Sales\nname,id\nb,2\nbad,x\nc,3\n",
        "a.csv": "id,name\n1,a\n",
        "empty.csv": "",
        "more/": "",
        "readme.txt": "hello",
        "__MACOSX/more/._b.csv": "\0\5\26\7",
        ".old/a.csv": "id,name\n9,old\n",
    }
    project.write("in/1.zip", archive(entries))
    project.declare(f"""
        stream drop.s -> bronze {{
          path = '*.zip', {ALL}, format csv, load files, rejects {{ limit = 1 }}
          columns {{ id: int64, name: string }}
        }}
        l1 silver.s {{
          from drop.s
          derive source = _file
          expect small: id != 3 else reject
          rejects {{ limit = 1 }}
        }}""")
    report = str(project.run())
    assert "1.zip/more/b.csv: skipped 1 line above the header" in report
    assert "1.zip/empty.csv: the file is empty" in report
    assert project.rows("select id, source from silver.s order by id") == [(1, "1.zip/a.csv"), (2, "1.zip/more/b.csv")]
    rejects = project.rows("select file, line from elt.rejects order by line")
    assert rejects == [("1.zip/more/b.csv", 4), ("1.zip/more/b.csv", 5)]

    project.write("in/2.zip", archive({"win\\c.csv": "id,name,tier\n4,d,gold\n"}, zipfile.ZIP_BZIP2))
    assert "`tier`" in str(project.run())
    assert project.column("select source from silver.s where id = 4") == ["2.zip/win/c.csv"]

    project.edit(ALL, "member = '{.old,win}/*'")
    project.run()
    assert project.column("select id from silver.s order by id") == [4, 9]


def test_entries_that_were_packed_from_another_folder(project: Project) -> None:
    project.write("in/t.zip", archive({"a.csv": "id\n1\n", "../out/b.csv": "id\n2\n", "/tmp/c.csv": "id\n3\n"}))
    declare(project, "t.zip", "csv", "id: int64", ALL)
    assert project.column("select id from drop.t order by id") == [1, 2, 3]


def test_diff_names_a_changed_member(project: Project) -> None:
    declare(project, "t.zip", "csv", "id: int64", ALL)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        subprocess.run(["git", *command], cwd=project.folder, check=True, capture_output=True)
    project.edit(ALL, "member = 'a.csv'")
    report = project.succeed("diff", "--base=HEAD")
    assert "its `member` is now `a.csv`, and was `**/*.csv`" in report and "`format`" not in report
    assert "silver.t" in report


def test_an_entry_may_have_any_format(project: Project) -> None:
    entries = {
        "t.parquet": parquet(pa.table({"id": [1]})),
        "t.xlsx": workbook({"t": [["id"], [1]]}),
        "t.jsonl.gz": gzip.compress(b'{"id": 1}'),
    }
    project.write("in/t.zip", archive(entries, zipfile.ZIP_STORED))
    for name in entries:
        declare(project, "t.zip", name.split(".")[1], "id: int8", f"member = '{name}'")
        assert project.rows("select id, _file from drop.t") == [(1, f"t.zip/{name}")]


def test_infer_reads_the_largest_entry_that_looks_like_data(project: Project) -> None:
    project.write("in/t.zip", archive({"readme.txt": "hello " * 99, "a.csv": "id\n1\n", "[x]/b.csv": "id,n\n1,2\n"}))
    inferred = project.succeed("infer", "in/t.zip")
    assert "also has 'a.csv', 'readme.txt'" in inferred
    project.declare(inferred)
    project.run()
    assert project.rows("select * from drop.t") == [(1, 2)]


def test_what_cannot_be_read_is_refused(project: Project) -> None:
    good = archive({"a.csv": "id\n1234\n"}, zipfile.ZIP_STORED)
    assert "t.zip: this is a zip archive; choose its entries with" in failure(project, good, "")
    assert "no entry matches '*.tsv': the archive has 'a.csv'" in failure(project, good, "member = '*.tsv'")
    assert "t.zip: this cannot be read as a zip archive (it is incomplete" in failure(project, good[:-9])
    assert "t.zip/a.csv, line 2: this entry is damaged" in failure(project, good.replace(b"1234", b"1235"))
    assert "t.zip/a.csv: this entry is encrypted" in failure(project, with_directory_field(good, 8, b"\1"))
    assert "which is not supported" in failure(project, archive({"a.csv": "id\n1\n"}, zipfile.ZIP_LZMA))
    assert "t.zip/b.zip: this entry is itself" in failure(project, archive({"b.zip": good}), "member = '*'")
    assert "t.zip/b.csv" in failure(project, archive({"a.csv": "id\n1\n", "b.csv": "other\nx\n"}))
    extra = archive({"a.csv": "id\n1\n", "b.csv": "id,more\n"})
    assert "t.zip/b.csv" in failure(project, extra, f"{ALL}, extra_columns = fail")
    with pytest.warns(UserWarning), zipfile.ZipFile(twice := io.BytesIO(good), "a") as packed:
        packed.writestr("a.csv", "id\n2\n")
    assert "several entries with the same name" in failure(project, twice.getvalue())


def test_limits(project: Project) -> None:
    good = archive({"a.csv": "id\n" + "1\n" * 9999})
    assert "unpack to 1073741824 bytes" in failure(project, with_directory_field(good, 24, struct.pack("<I", 1 << 30)))
    assert "longer than stated" in failure(project, with_directory_field(good, 24, struct.pack("<I", 99)))
    many = archive({f"{number}.csv": "" for number in range(50_001)}, zipfile.ZIP_STORED)
    assert "50001 entries, and the limit is 50000" in failure(project, many)

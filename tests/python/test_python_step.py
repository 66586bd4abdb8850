"""The Python step in runs, commands and the editor."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from editor import Editor, write
from project import Project
from python_steps import IDENTITY, with_script
from sales import sell

TOTAL = "from silver.s\nselect qty\npython 's.py' returns { total: int64 }"
SUMS = "def transform(table):\n    return {'total': [sum(table['qty'].to_pylist())]}\n"
MANY = "sql { select unnest(range(300000)) as n order by n desc }"


def test_the_function_gets_all_rows_and_a_failure_changes_nothing(project: Project) -> None:
    with_script(project, TOTAL, SUMS)
    project.run()
    assert project.run()["gold.t"]["state"] == "fresh"
    sell(project, "2", "4 a 10 3")
    assert project.run()["gold.t"]["action"] == "rebuild"
    assert "Python step" in project.succeed("explain")
    project.write("s.py", "def transform_batches(batches):\n    yield {'total': [1]}\n    print('so far')\n    1 / 0\n")
    error = project.fail("run")
    assert all(part in error for part in ('File "s.py", line 4', "1 / 0", "division by zero", "so far")), error
    assert project.column("select total from gold.t") == [16]


def test_steps_before_and_after(project: Project) -> None:
    steps = """from drop.s
filter qty > 1
select id, shop, _file
python 's.py' returns { id: int64, shop: string, _file: string }
expect early: id < 4 else reject
rejects { limit = 5 }
python 's.py' returns { id: int64, shop: string, _file: string }
lookup qty from silver.keyed on id = id
merge by shop latest id"""
    with_script(project, steps, IDENTITY, "l1 silver.keyed { from drop.s\nkey id }")
    project.run()
    sell(project, "2", "0 b 7 3", "4 a 9 3", "-1 c 5 3")
    assert project.run()["gold.t"]["rows"]["rejected"] == 1
    found = project.rows("select shop, id, qty, _file from gold.t order by shop")
    assert found == [("a", 1, 3, "1.csv"), ("b", 3, 2, "1.csv"), ("c", -1, 5, "2.csv")]


def test_no_key_survives_and_a_stated_one_is_checked(project: Project) -> None:
    steps = "sql { select distinct shop from silver.s }\npython 's.py' returns { shop: string }"
    with_script(project, steps, "def transform(table):\n    return [table, table]\n")
    assert json.loads(project.succeed("compile"))["nodes"][-1]["key"] == []
    project.edit("{ shop: string }", "{ shop: string }\nkey shop")
    assert "key" in project.fail("run")


def test_a_trace_has_all_rows_that_the_script_read(project: Project) -> None:
    with_script(project, TOTAL, SUMS)
    project.run()
    assert "1.csv" in project.succeed("why", "gold.t", "--where", "total = 6")


def test_slices_and_empty_input(project: Project) -> None:
    empty = "l2 gold.none {\n" + TOTAL.replace("select", "filter id < 0\nselect") + "\n}"
    with_script(project, TOTAL + "\nslice by day on silver.s.sold", SUMS, empty)
    project.run()
    sell(project, "2", "4 a 10 2")
    project.run()
    assert project.column("select total from gold.t order by total") == [4, 12]
    assert project.column("select total from gold.none") == [0]


def test_streaming_in_order_with_much_printing(project: Project) -> None:
    script = """
    import os
    def transform_batches(batches):
        last = 300000
        for batch in batches:
            os.write(1, b'elt {"reply": "done"}\\n' * 5000)
            numbers = batch['n'].to_pylist()
            assert numbers == sorted(numbers, reverse=True) and numbers[0] < last and len(numbers) < 70000
            last = numbers[-1]
            yield from (batch, batch)
    """
    with_script(project, MANY + "\nfilter n % 2 = 0\npython 's.py' returns { n: int64 }", script)
    project.run()
    assert project.rows("select count(*), max(n) from gold.t") == [(300000, 299998)]


def test_earlier_steps_check_rows_that_the_script_does_not_read(project: Project) -> None:
    steps = (
        MANY.replace(" order by n desc", "")
        + "\nexpect small: n < 299999 else fail\npython 's.py' returns { n: int64 }"
    )
    with_script(project, steps, "def transform_batches(batches):\n    return {'n': [1]}\n")
    assert "small" in project.fail("run")
    project.edit("299999", "300000")
    project.run()
    assert project.column("select n from gold.t") == [1]


def test_imported_modules_are_in_the_diff_and_in_the_plan(project: Project) -> None:
    with_script(project, TOTAL.replace("s.py", "steps/s.py"), "")
    project.write("steps/s.py", "from lib import (  # a comment\n  rates,\n)\nimport near\ntransform = near.total\n")
    project.write("steps/near.py", "def total(table):\n    import lib.rates as r\n    return {'total': [r.RATE]}\n")
    project.write("lib/rates.py", "from .base import RATE\n")
    project.write("lib/base.py", "RATE = 1\n")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=project.folder, check=True)
    project.run()
    project.write("plan.json", project.succeed("compile"))

    def reasons() -> list[str]:
        return [node["reason"] for node in json.loads(project.succeed("diff", "--base=HEAD", "--format=json"))["nodes"]]

    project.write("lib/base.py", "RATE = 1\r\n")
    assert reasons() == []
    project.write("lib/base.py", "RATE = 2\n")
    assert reasons() == ["the module `lib/base.py`, which its script imports, changed"]
    project.run()
    assert project.column("select total from gold.t") == [2]
    project.run("--plan", "plan.json")
    assert project.column("select total from gold.t") == [1]
    project.write("lib/base.py", "RATE = 1\n")
    project.edit("near.total", "lambda table: {'total': [77]}", "steps/s.py")
    assert reasons() == ["its script `steps/s.py` changed"]
    assert "77" in project.succeed("diff", "--base=HEAD", "--data")
    assert not list(project.folder.rglob("__pycache__"))


def test_labels_pass_through_and_stay_out_of_errors(project: Project) -> None:
    script = "def transform(table):\n    print(table)\n    raise KeyError(table['email'][0].as_py())\n"
    with_script(
        project, "from silver.s\npython 's.py' returns { a: int64, b: string @own }\nredact a with null", script
    )
    labels = [column.get("labels") for column in json.loads(project.succeed("compile"))["nodes"][-1]["columns"]]
    assert labels == [None, ["own", "pii"]]
    error = project.fail("run", "-vv")
    assert "line 3, in transform" in error and "KeyError" in error and "buyer@" not in error
    project.write("s.py", "def transform(table):\n    return {'a': [1], 'b': ['x'], table['email'][0].as_py(): [1]}\n")
    assert "buyer@" not in project.fail("run")
    assert not any(b"buyer@" in path.read_bytes() for path in (project.folder / ".elt").iterdir() if path.is_file())
    project.write("s.py", "def transform(table):\n    return {'a': [1], 'b': ['x'], 'extra': [1]}\n")
    assert "the column `extra`" in project.fail("run")
    project.write("s.py", "import no_such_module\n")
    assert "No module named 'no_such_module'" in project.fail("run")


def test_only_runs_and_tests_start_it_and_without_secrets(project: Project) -> None:
    script = "import os\nopen('ran', 'w').write(os.environ.get('TOKEN', 'no ') + os.environ['PLAIN'])\n" + SUMS
    more = """sink out: postgres { url = secret('TOKEN') }
test 'sums' for gold.t { given silver.s { | qty |\n | 2 |\n | 5 | }\n expect { | total |\n | 7 | } }"""
    with_script(project, TOTAL, script, more)
    project.write("python.elt", f"param exe: string = '{sys.executable}'\nproject cases {{ python = '${{exe}}' }}")
    project.variables |= {"TOKEN": "hidden", "PLAIN": "secret"}
    ran = project.folder / "ran"
    for command in ("check", "compile", "explain", "lineage", "fmt", "status", "docs", "run --dry-run"):
        project.succeed(*command.split())
    assert not ran.exists() and (project.folder / "s.py").read_text() == script
    for command in ("test", "run"):
        project.succeed(command)
        assert ran.read_text() == "no secret"
        ran.unlink()
    assert "names the interpreter" in project.fail("run", "--rebuild", "--param", "exe=.venv/bin/python")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_stopping_the_run_stops_the_script(project: Project) -> None:
    script = "import os, time\ndef transform(table):\n    os.symlink(str(os.getpid()), 'pid')\n    time.sleep(600)\n"
    with_script(project, TOTAL, script)
    with project.start("run") as run:
        while not (project.folder / "pid").is_symlink():
            assert run.poll() is None
            time.sleep(0.02)
        run.send_signal(signal.SIGTERM)
        run.communicate(timeout=60)
    assert not Path("/proc", (project.folder / "pid").readlink()).exists()


def test_mistakes_in_the_step(project: Project) -> None:
    with_script(project, TOTAL, SUMS)
    project.write("latin.py", b"# \xe9\n")
    mistakes = {
        "python 'none.py' returns { a: int64 }": "there is no file `none.py`",
        "python '../s.py' returns { a: int64 }": "expected a `.py` file in the project's folder",
        "python 'latin.py' returns { a: int64 }": "`latin.py` is not UTF-8",
        "python 's.py'": "expected `returns`",
        "python 's.py' returns {}": "`returns` has no columns",
        "python 's.py' returns { a: int64, a: bool }": "declared twice",
        "python 's.py' returns { a: int64 optional }": "say how a source is read",
        "python 's.py' returns { a: int64 }\nselect id": "unknown column `id`",
        "python 's.py' returns { a: int64 }\nrefresh = incremental": "prevents a refresh",
        "dedupe\npython 's.py' returns { a: int64 }": "cannot follow `dedupe`",
    }
    for steps, message in mistakes.items():
        project.write("wrong.elt", f"l2 gold.wrong {{\nfrom silver.s\n{steps}\n}}")
        assert message in project.fail("check"), steps
    project.write("wrong.elt", "steps own { python 's.py' returns { a: int64 } }\nl1 silver.w { from drop.s\nuse own }")
    assert "is an L2 step" in project.fail("check")


def test_the_formatter(project: Project) -> None:
    project.declare(
        "l2 a.b {\nfrom c.d\npython   's.py'  returns{a:int64,b : list<string>?}\npython 's.py' returns {\na:bool\n}\n}"
    )
    project.succeed("fmt")
    assert (project.folder / "main.elt").read_text().splitlines()[2:6] == [
        "  python 's.py' returns { a: int64, b: list<string>? }",
        "  python 's.py' returns {",
        "    a: bool",
        "  }",
    ]


async def test_the_editor(shop: Editor) -> None:
    rule = "l2 gold.draft {\nfrom silver.orders\n"
    write(shop.root, {"s.py": "raise SystemExit\n"})
    shop.type("l2 gold.scored { from silver.orders\npython 's.py' returns { score: float64 } }", "scored.elt")
    assert await shop.codes() == {}
    assert "python" in await shop.completions(rule + "‸\n}")
    assert list(await shop.completions(rule + "python 's.py' ‸\n}")) == ["returns"]
    assert "float64" in await shop.completions(rule + "python 's.py' returns { a: ‸ }\n}")
    assert list(await shop.completions(rule + "python 's.py' returns { ‸ }\n}")) == []
    assert list(await shop.completions(rule + "python 's.py' returns { a: bool, b: date }\nselect ‸\n}")) == ["a", "b"]

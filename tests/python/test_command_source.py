"""The `command` source, and how any source's program is started and stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from project import ELT, Project

TOKEN = "tok-5e1f77a0"

# It starts two children, one of them in a session of its own, and then waits.
FAMILY = """
import os, subprocess, time
children = [subprocess.Popen(['sleep', '600'], start_new_session=own) for own in (False, ESCAPES)]
print('id\\n1', flush=True)
open('new', 'w').write(' '.join(str(id) for id in [os.getpid(), *(child.pid for child in children)]))
os.rename('new', 'ids')
time.sleep(600)
"""


def declare(project: Project, script: str, stream: str = "format csv, load full", columns: str = "id: int64") -> None:
    project.write("fetch.py", script)
    project.variables["TOKEN"] = TOKEN
    settings = f"run = ['{sys.executable}', 'fetch.py'], variables = {{ KEY = secret('TOKEN') }}, retry 0 every 1s"
    project.declare(f"source p: command {{ {settings} }}\nstream p.s -> bronze {{ {stream}, columns {{ {columns} }} }}")


def wait_until(condition: Callable[[], bool]) -> None:
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it did not happen")


def has_ended(project: Project) -> bool:
    def is_running(process: str) -> bool:
        try:
            return ") Z " not in Path(f"/proc/{process}/stat").read_text()
        except OSError:
            return False

    return not any(map(is_running, (project.folder / "ids").read_text().split()))


def test_a_watermark_lands_only_the_missing_rows(project: Project) -> None:
    script = "import sys\nopen('asked', 'w').write(sys.argv[1])\nprint(open('rows').read(), end='')"
    stream = "args = ['${from}'], format jsonl, load watermark at { start = '2025-01-01', lookback = 1h }"
    declare(project, script, stream, "id: int64, at: timestamptz")
    lines = [json.dumps({"id": day, "at": f"2025-03-0{day}T00:00:00Z"}) + "\n" for day in (1, 2, 3)]
    project.write("rows", "".join(lines[:2]))
    project.run()
    assert (project.folder / "asked").read_text() == "2025-01-01T00:00:00Z"
    assert [path.read_text() for path in project.folder.glob("lake/raw/p/s/*/*/*/*")] == ["".join(lines[:2])]
    project.write("rows", "".join(lines[1:]))
    project.run()
    assert (project.folder / "asked").read_text() == "2025-03-01T23:00:00Z"
    project.write("rows", "")
    assert project.run()["p.s"]["state"] == "fresh"
    assert project.column("select id from p.s order by id") == [1, 2, 3]


def test_an_output_too_large_for_memory_is_compared_too(project: Project) -> None:
    script = "print('id,text')\nfor id in range(int(open('count').read())): print(id, 'x' * 8500, sep=',')"
    declare(project, script, "format csv, load watermark id")
    for count in (2000, 2003):
        project.write("count", str(count))
        project.run()
        assert project.rows("select count(*), count(distinct id) from p.s") == [(count, count)]
    project.succeed("verify")


def test_no_output_does_not_replace_an_extract(project: Project) -> None:
    declare(project, "print('id\\n1')")
    project.run()
    assert project.run()["p.s"]["state"] == "fresh"
    project.write("fetch.py", "")
    assert "printed nothing" in project.fail("run")
    assert project.column("select id from p.s") == [1]


def test_a_failure_shows_the_end_of_standard_error_without_secrets(project: Project) -> None:
    script = "import os, sys\nprint('id\\n1')\nprint('early\\n' + 'noise\\n' * 200000, file=sys.stderr)\n"
    declare(project, script + "sys.exit('refused ' + os.environ['KEY'])")
    shown = project.fail("run")
    assert "refused ***" in shown
    assert "early" not in shown
    assert not project.holds(TOKEN)
    assert not (project.folder / "lake/raw/p/s").exists()
    assert project.rows("select * from p.s") == []
    project.edit(sys.executable, "./absent")
    assert "cannot start `./absent`" in project.fail("run")


@pytest.mark.parametrize("other", ["postgres { url = secret('OTHER') }", "postgres { url = secret('OTHER') oops }"])
def test_a_program_gets_only_its_own_secrets(project: Project, other: str) -> None:
    script = "import os\nprint('id')\nprint(*(os.environ.get(name) for name in ('KEY', 'TOKEN', 'OTHER', 'PLAIN')))"
    declare(project, script, columns="id: string")
    project.write("other.elt", f"source other: {other}")
    project.variables |= {"OTHER": "postgres://app:pw@127.0.0.1/d", "PLAIN": "plain"}
    with project.start("run") as run:
        run.communicate()
    (project.folder / "other.elt").unlink()
    assert project.column("select id from p.s") == ["*** None None plain"]


def test_only_a_run_starts_a_program(project: Project) -> None:
    declare(project, "open('ran', 'w')\nprint('id\\n1')")
    project.write("tap.elt", f"source t: singer {{ run = ['{sys.executable}', 'fetch.py'] }}\n")
    project.write("more.elt", "stream t.s -> bronze { load state, columns { id: int64 } }\nl1 silver.t { from t.s }")
    project.succeed("compile", "-o", "plan.json")
    for command in ("check", "explain", "status", "run --dry-run", "docs -o page.html", "lineage", "test", "verify"):
        project.succeed(*command.split())
    assert not (project.folder / "ran").exists()
    assert project.run("--plan", "plan.json", "-s", "p.s")["p.s"]["state"] == "succeeded"


def test_a_timeout_stops_the_program_and_its_children(project: Project) -> None:
    declare(project, FAMILY.replace("ESCAPES", "True"), "format csv, load full, timeout = 2s")
    assert "`timeout` of 2s" in project.fail("run")
    wait_until(lambda: has_ended(project))
    assert not (project.folder / "lake/raw/p/s").exists()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_run_stops_the_program_and_its_children(project: Project, sent: signal.Signals) -> None:
    declare(project, FAMILY.replace("ESCAPES", str(sent != signal.SIGKILL)))
    with project.start("run") as run:
        wait_until((project.folder / "ids").exists)
        run.send_signal(sent)
        run.communicate()
    wait_until(lambda: has_ended(project))
    assert not (project.folder / "lake/raw/p/s").exists()


@pytest.mark.parametrize("prompt", ["import getpass\ngetpass.getpass()", "open('/dev/tty').read()"])
def test_a_prompt_on_the_terminal_fails_the_stream(project: Project, prompt: str) -> None:
    declare(project, prompt)
    start = "import fcntl, os, sys, termios\nos.setsid()\nfcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
    command = [sys.executable, "-c", start + "os.execv(sys.argv[1], sys.argv[1:])", str(ELT), "run"]
    outer, terminal = os.openpty()
    with os.fdopen(outer), os.fdopen(terminal):
        ended = subprocess.run(
            command,
            cwd=project.folder,
            env=project.variables,
            stdin=terminal,
            capture_output=True,
            timeout=60,
            check=False,
        )
    assert b"tried to use the terminal" in ended.stderr


def test_a_killed_run_leaves_no_config_file(project: Project) -> None:
    project.write("tap.py", "import os, sys, time\nos.symlink(sys.argv[2], 'config')\ntime.sleep(600)")
    source = f"source t: singer {{ run = ['{sys.executable}', 'tap.py'] }}"
    project.declare(source + "\nstream t.s -> bronze { load state, columns { id: int64 } }")
    with project.start("run") as run:
        wait_until((project.folder / "config").exists)
        run.kill()
    wait_until(lambda: not (project.folder / "config").exists())

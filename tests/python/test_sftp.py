"""Sources and sinks on an SFTP server."""

import getpass
import json
import os
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from project import Project
from servers import HOST, free_port
from sftp_servers import PASSWORD, Keys, faulty, openssh, with_password

STREAM = "stream partner.ids -> bronze { path = '**/*.csv', format csv, load files, columns { id: int64 } }\n"
RETRIED = STREAM.replace("load files", "load files, retry 1 every 1ms")
ONCE = STREAM.replace("load files", "load files, retry 0 every 1ms")
PUBLISH = "l2 gold.ids {\n  from partner.ids\n  publish to back 'deep/er/ids.csv'\n}\n"
LARGE = """l2 gold.wide {
  sql { select repeat('x', 100000) as text from generate_series(1, 100) }
  publish to back 'wide.csv'
  retry 1 every 1ms
}
"""
LONG_AGO = 1_700_000_000


@pytest.fixture(scope="module")
def keys(tmp_path_factory: pytest.TempPathFactory) -> Keys:
    created = Keys(tmp_path_factory.mktemp("keys"))
    created.create()
    return created


@pytest.fixture(scope="module")
def port(keys: Keys) -> Iterator[int]:
    # A new key exchange in the middle of a transfer must not need the files of the login, which are gone by then.
    with openssh(keys, "RekeyLimit 4M") as found:
        yield found


class Partner:
    """A folder on the server. Its `in` is the project's source `partner`, and its `out` is the sink `back`."""

    def __init__(self, project: Project, keys: Keys, port: int) -> None:
        self.project, self.keys, self.folder = project, keys, project.folder.parent / "server"
        self.home, self.temporary = project.folder.parent / "home", project.folder.parent / "temporary"
        for folder in (self.folder / "in", self.home / ".ssh", self.temporary):
            folder.mkdir(parents=True)
        project.variables |= {"HOME": str(self.home), "TMPDIR": str(self.temporary), "SSH_AUTH_SOCK": ""}
        project.declare(STREAM)
        self.move_to(port)

    def move_to(self, port: int, **options: str | None) -> None:
        self.url = f"sftp://{getpass.getuser()}@{HOST}:{port}{self.folder}"
        self.connect("", **options)

    def connect(self, more: str = "", **options: str | None) -> None:
        """Each option is a secret, except `host_key`. `None` leaves a default one out."""
        options = {"private_key": self.keys.private("user"), "host_key": self.keys.public("host"), **options}
        given = {name: value for name, value in options.items() if value is not None}
        self.project.variables |= {name.upper(): value for name, value in given.items()}
        texts = {name: f"secret('{name.upper()}')" for name in given}
        texts |= {name: f"'{value}'" for name, value in given.items() if name == "host_key"}
        shared = f"options = {{ {', '.join(f'{name} = {text}' for name, text in texts.items())} }}\n{more}"
        self.project.write(
            "partner.elt",
            f"source partner: files {{\nlocation = '{self.url}/in'\n{shared}\n}}\n"
            f"sink back: files {{\nlocation = '{self.url}/out'\n{shared}\n}}\n",
        )

    def put(self, name: str, *ids: int, at: float = LONG_AGO) -> Path:
        path = self.folder / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("id\n" + "".join(f"{number}\n" for number in ids))
        os.utime(path, (at, at))
        return path

    def load(self, *arguments: str) -> list[int]:
        self.project.run(*arguments)
        return self.project.column("select id from partner.ids order by id")

    def refusal(self) -> str:
        """The stream's error, which must not have been retried."""
        out, err = self.project.call("run", "-vv", "--format=json", status=1)
        assert "retrying" not in err.lower() and not list((self.project.folder / "lake").rglob("*.csv"))
        assert not list(self.temporary.rglob("key*"))
        return out + err


@pytest.fixture
def partner(project: Project, keys: Keys, port: int) -> Partner:
    return Partner(project, keys, port)


def test_files_land_once_and_a_table_is_sent_back(project: Project, partner: Partner) -> None:
    project.declare(STREAM + PUBLISH)
    partner.put("a.csv", 1, 2)
    partner.put("2025/b.csv", 3)
    assert partner.load() == [1, 2, 3]
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    partner.put("a.csv", 4, 5, at=LONG_AGO + 1)
    assert partner.load() == [3, 4, 5]
    sent = partner.folder / "out/deep/er"
    assert [path.name for path in sent.iterdir()] == ["ids.csv"]
    assert sorted((sent / "ids.csv").read_text().split()) == ["3", "4", "5", "id"]
    assert not project.holds(partner.keys.private("user").splitlines()[2])
    assert not list(partner.temporary.iterdir())


def test_externals_are_read_in_place_and_infer_reads_a_url(project: Project, partner: Partner) -> None:
    table = pa.table({"id": list(range(50_000))})
    pq.write_table(table, partner.folder / "in/a.parquet", row_group_size=10_000)
    write_deltalake(partner.folder / "in/table", table)
    for path in partner.folder.rglob("*"):
        os.utime(path, (LONG_AGO, LONG_AGO))
    inferred = [project.succeed("infer", f"{partner.url}/in/{name}") for name in ("a.parquet", "table")]
    project.declare(
        "".join(inferred) + "external partner.p { path = '*.parquet', format parquet, columns { id: int64 } }"
    )
    project.run()
    for name in ("a", '"table"', "p"):
        assert project.column(f"select sum(id) from partner.{name}") == [sum(range(50_000))]


def test_links_and_odd_names(project: Project, partner: Partner) -> None:
    names = ["é %41 [#] *.csv", "-rf $(x);'.csv", "line\nbreak.csv", os.fsdecode(b"caf\xe9.csv"), "\uf741.csv", "A.csv"]
    for number, name in enumerate(names):
        partner.put(f"real/{name}", number)
    partner.put("../elsewhere/c.csv", 6)
    partner.put(".hidden.csv", 99)
    os.mkfifo(partner.folder / "in/pipe.csv")
    links = {"alias": "real", "0.csv": "real/A.csv", "broken.csv": "gone", "real/up": "..", "far": "../elsewhere"}
    for name, target in links.items():
        (partner.folder / "in" / name).symlink_to(target)
    assert partner.load() == list(range(7))
    assert project.column("select _file from partner.ids where id in (0, 5, 6) order by id") == [
        f"real/{names[0]}",
        "real/A.csv",
        "far/c.csv",
    ]
    assert project.run()["partner.ids"]["state"] == "fresh"


@pytest.mark.parametrize("grows", [True, False])
def test_a_recent_file_is_read_only_after_its_last_write(project: Project, partner: Partner, grows: bool) -> None:
    """Either an upload is under way, or the file is rewritten with its size and time, under a slow clock."""
    partner.connect(settle="1s")
    written_at = time.time() - (0 if grows else 3_600)
    partner.put("a.csv", 1, at=written_at)
    with project.start("run", "-vv") as run:
        assert run.stderr and any("whether a recent file is complete" in line for line in run.stderr)
        partner.put("a.csv", *([1, 2] if grows else [2]), at=written_at)
        run.communicate()
    assert project.column("select id from partner.ids order by id") == ([1, 2] if grows else [2])
    assert project.run()["partner.ids"]["state"] == "fresh"


def test_a_host_is_trusted_only_by_its_key(partner: Partner, keys: Keys, port: int) -> None:
    partner.put("a.csv", 1)
    known_hosts = partner.home / ".ssh/known_hosts"
    partner.connect(host_key=None)
    error = partner.refusal()
    assert "host key is unknown" in error and keys.fingerprint("host") in error and "host_key = " in error
    assert not known_hosts.exists()
    known_hosts.write_text(f"[{HOST}]:{port} {keys.public('stranger')}\n")
    assert "not the expected one" in partner.refusal()
    known_hosts.write_text(f"[{HOST}]:{port} {keys.public('host')}\n")
    # The option overrules the file.
    for wrong in (keys.public("stranger"), keys.fingerprint("stranger")):
        partner.connect(host_key=wrong)
        error = partner.refusal()
        assert "not the expected one" in error and keys.fingerprint("host") in error
    partner.connect(host_key=None)
    assert partner.load() == [1]
    partner.connect(host_key=None, known_hosts_path="~/.ssh/known_hosts")
    partner.project.run()
    known_hosts.rename(partner.project.folder / "hosts 100%")
    partner.connect(host_key=None, known_hosts_path="hosts 100%")
    partner.project.run()
    # The client prefers the server's other key.
    for right in (keys.public("host_rsa"), f"{keys.fingerprint('stranger')}, {keys.fingerprint('host_rsa')}"):
        partner.connect(host_key=right)
        partner.project.run()


def test_the_ways_to_give_a_key(project: Project, partner: Partner, keys: Keys) -> None:
    partner.put("a.csv", 1)
    (partner.home / ".ssh/id_ed25519").touch(0o600)
    (partner.home / ".ssh/id_ed25519").write_text(keys.private("user"))
    for key, passphrase, expected in [
        (None, None, "has no credentials"),
        (keys.private("stranger"), None, "refused the login"),
        (keys.private("locked"), None, "refused the login"),
        (keys.private("locked"), "not this one", "refused the login"),
        ("half a key", None, "cannot read the private key"),
    ]:
        partner.connect(private_key=key, passphrase=passphrase)
        assert expected in partner.refusal()
    partner.connect(private_key=keys.private("locked").strip().replace("\n", "\r\n"), passphrase=PASSWORD)
    assert partner.load() == [1]
    project.write("key %d", keys.private("user"))
    partner.connect(private_key=None, private_key_path="key %d")
    project.run()
    partner.connect(private_key=None, private_key_path="~/.ssh/id_ed25519")
    project.run()
    partner.connect(private_key=textwrap.indent(keys.private("user"), "  "))
    project.run()
    partner.connect("auth = ambient", private_key=None)
    project.run()


@pytest.mark.parametrize("interactive", [False, True])
def test_a_password(project: Project, partner: Partner, keys: Keys, interactive: bool) -> None:
    tried: list[tuple[str, str]] = []
    partner.put("a.csv", *range(20_000))
    project.declare(STREAM + STREAM.replace(".ids", ".again") + PUBLISH)
    with with_password(keys, partner.folder, tried, interactive) as port:
        partner.url = f"sftp://me%40example.com@{HOST}:{port}/~"
        partner.connect(private_key=None, password="wrong-password")
        error = partner.refusal()
        assert "refused the login" in error and "wrong-password" not in error
        assert tried == [("me@example.com", "wrong-password")]
        partner.connect(private_key=None, password=PASSWORD)
        assert "$ecret" not in "".join(project.call("run", "-vv"))
    assert sorted(map(int, (partner.folder / "out/deep/er/ids.csv").read_text().split()[1:])) == list(range(20_000))
    assert not project.holds("$ecret")


def test_an_old_server_needs_sha1_to_be_allowed(partner: Partner, keys: Keys) -> None:
    partner.put("a.csv", 1)
    with openssh(keys, "HostKeyAlgorithms ssh-rsa", "KexAlgorithms diffie-hellman-group14-sha1") as port:
        partner.move_to(port, host_key=keys.public("host_rsa"))
        assert "allow_sha1 = true" in partner.refusal()
        partner.connect(host_key=keys.public("host_rsa"), allow_sha1="true")
        assert partner.load() == [1]


def test_a_file_is_replaced_without_the_posix_rename(project: Project, partner: Partner, keys: Keys) -> None:
    project.declare(STREAM + PUBLISH)
    sent = partner.folder / "out/deep/er"
    with openssh(keys, flags="-P posix-rename,fsync") as port:
        partner.move_to(port)
        for number in (1, 22):
            partner.put("a.csv", number)
            project.run()
            assert {path.name: path.read_text() for path in sent.iterdir()} == {"ids.csv": f"id\n{number}\n"}
        (sent / "ids.csv").unlink()
        (sent / "ids.csv").mkdir()
        assert "in the way" in project.fail("run")
        assert [(path.name, path.is_dir()) for path in sent.iterdir()] == [("ids.csv", True)]


@pytest.mark.parametrize("denied", ["write", "rename,posix-rename"])
def test_a_failed_upload_leaves_the_earlier_file(project: Project, partner: Partner, keys: Keys, denied: str) -> None:
    project.declare(LARGE)
    earlier = partner.put("../out/wide.csv", 1)
    with openssh(keys, flags=f"-P {denied}") as port:
        partner.move_to(port)
        assert "wide.csv: the server denies this user" in project.fail("run")
    assert {path.name: path.read_text() for path in earlier.parent.iterdir()} == {"wide.csv": "id\n1\n"}


def test_a_file_that_may_not_be_read_is_named(partner: Partner, keys: Keys) -> None:
    partner.put("a.csv", 1)
    with openssh(keys, flags="-P read") as port:
        partner.move_to(port)
        assert "in/a.csv: the server denies this user" in partner.refusal()


def test_a_user_name_that_ssh_refuses_is_not_retried(project: Project, partner: Partner, port: int) -> None:
    project.declare(RETRIED)
    partner.url = f"sftp://a;b@{HOST}:{port}"
    partner.connect()
    # Before 9.6, `ssh` may pass such a name to the server.
    error = partner.refusal()
    assert "a character in the user's name" in error or "refused the login" in error


def test_a_broken_upload_is_retried_and_its_draft_is_removed_later(
    project: Project, partner: Partner, port: int
) -> None:
    project.declare(LARGE)
    sent = partner.folder / "out/wide.csv"
    with faulty(port, after=1_000_000) as detour:
        partner.move_to(detour)
        project.run()
        assert sent.read_text() == "text\n" + ("x" * 100_000 + "\n") * 100
        (draft,) = sent.parent.glob(".elt-*.tmp")
        os.utime(draft, (LONG_AGO, LONG_AGO))
        partner.put("../out/.elt-theirs.tmp")
        sent.unlink()
        project.run()
    assert sorted(path.name for path in sent.parent.iterdir()) == [".elt-theirs.tmp", "wide.csv"]


@pytest.mark.parametrize(("stalls", "cause"), [(False, "the connection failed"), (True, "silent for 2 s")])
def test_a_broken_download_is_retried(project: Project, partner: Partner, port: int, stalls: bool, cause: str) -> None:
    project.declare(RETRIED)
    original = partner.put("a.csv", *range(150_000))
    with faulty(port, after=500_000, stalls=stalls) as detour:
        partner.move_to(detour, timeout="2000ms")
        assert cause in "".join(project.call("run"))
    assert [path.read_bytes() for path in project.folder.glob("lake/raw/**/*.csv")] == [original.read_bytes()]


def test_a_secret_location_is_in_no_message(project: Project, partner: Partner) -> None:
    project.declare(ONCE)
    project.edit(f"'{partner.url}/in'", "secret('URL')", "partner.elt")
    for url, expected in [
        (f"sftp://hidden-user@{HOST}:{free_port()}/hidden-folder", "Connection refused"),
        (f"sftp://hidden-user:hidden-password@{HOST}/in", "must not hold a password"),
    ]:
        project.variables["URL"] = url
        error = partner.refusal()
        assert expected in error and "hidden-" not in error and HOST not in error and not project.holds("hidden-")


def test_a_zone_is_refused_even_if_its_location_is_a_secret(project: Project, partner: Partner) -> None:
    project.edit("'lake/raw'", "secret('URL')", "project.elt")
    project.variables["URL"] = partner.url
    assert "only in a `files` source or sink" in project.fail("run")


def test_lineage_names_the_server_and_not_the_user(project: Project, partner: Partner, port: int) -> None:
    project.declare(STREAM + PUBLISH)
    events = [json.loads(line) for line in project.succeed("lineage", "--format=openlineage").splitlines()]
    datasets = [dataset for event in events for dataset in event["inputs"] + event["outputs"]]
    assert {(dataset["namespace"], dataset["name"]) for dataset in datasets if dataset["namespace"] != "file"} == {
        (f"file://{HOST}:{port}", f"{partner.folder}/{path}") for path in ("in", "out/deep/er/ids.csv")
    }

"""A busy or odd object store, played by a stand-in for S3 that keeps its objects in memory."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from project import Project

TIME = "Wed, 01 Jan 2025 00:00:00 GMT"
# The client itself asks five times.
ONE_ATTEMPT = 5


@dataclass
class Bucket:
    objects: dict[str, bytes] = field(default_factory=dict)
    # So many of the requests for which `is_refused(method, key)` holds get a 503.
    refusals: int = 0
    is_refused: Callable[[str, str], bool] = lambda method, key: True
    # Whether they get no answer instead, until the client has given up.
    stalls: bool = False
    downloads: list[str] = field(default_factory=list)

    def listing(self, query: dict[str, str]) -> bytes:
        prefix, entries = query.get("prefix", ""), set()
        for key, content in self.objects.items():
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries.add(f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
            else:
                # Like Azure, it lists a tag without the quotes that the header has.
                about = f"<LastModified>2025-01-01T00:00:00Z</LastModified><ETag>t</ETag><Size>{len(content)}</Size>"
                entries.add(f"<Contents><Key>{key}</Key>{about}</Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()


@contextmanager
def serving(project: Project, bucket: Bucket) -> Iterator[None]:
    """Declares the source, the zones and a sink in the bucket."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> tuple[int, bytes, dict[str, str]]:
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key, query = unquote(url.path).removeprefix("/one/"), dict(parse_qsl(url.query))
            if bucket.refusals and bucket.is_refused(self.command, query.get("prefix", key)):
                bucket.refusals -= 1
                if bucket.stalls:
                    self.rfile.read(1)
                return 503, b"<Error><Code>SlowDown</Code></Error>", {}
            if "list-type" in query:
                return 200, bucket.listing(query), {}
            if self.command == "PUT":
                if "If-None-Match" in self.headers and key in bucket.objects:
                    return 412, b"", {}
                bucket.objects[key] = sent
                return 200, b"", {}
            if (content := bucket.objects.get(key)) is None:
                return 404, b"", {}
            bucket.downloads.extend([key] * (self.command == "GET"))
            if "Range" not in self.headers:
                return 200, content, {}
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            return 206, content[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(content)}"}

        def respond(self) -> None:
            with suppress(ConnectionError):
                self.send(*self.answer())

        def send(self, status: int, body: bytes, headers: dict[str, str]) -> None:
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "ETag": '"t"', "Last-Modified": TIME, **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_POST = respond

        def log_message(self, *_: object, **__: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"'aws_endpoint' = 'http://127.0.0.1:{server.server_port}'"
        endpoint += ", 'timeout' = '2s'" if bucket.stalls else ""
        options = f"options = {{ {endpoint}, 'allow_http' = 'true', 'skip_signature' = 'true' }}"
        places = {"zone bronze: raw": "raw", "zone silver: trusted": "lake", "source drop: files": "in"}
        places["sink out: files"] = "out"
        lines = (f"{head} {{ location = 's3://one/{folder}', {options} }}\n" for head, folder in places.items())
        project.write("project.elt", "".join(lines))
        project.declare("""
stream drop.items -> bronze { path = '**/*', format csv, load files, columns { id: int64 } }
l1 silver.items {
  from drop.items
  publish to out 'items.csv'
}""")
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("method", "place"),
    [
        ("GET", "in/"),
        ("GET", "in/a.csv"),
        ("PUT", "raw/"),
        ("GET", "-a.csv"),
        ("GET", "_delta_log"),
        ("PUT", "_delta_log"),
        ("GET", ".parquet"),
        ("PUT", "out/"),
    ],
)
def test_a_busy_store_is_retried(project: Project, method: str, place: str) -> None:
    bucket = Bucket({"in/a.csv": b"id\n7\n"}, ONE_ATTEMPT, lambda own, key: own == method and place in key)
    with serving(project, bucket):
        project.run()
    assert (bucket.refusals, bucket.objects["out/items.csv"]) == (0, b"id\n7\n")


def test_a_timeout_is_retried(project: Project) -> None:
    # The client does not repeat a conditional write.
    bucket = Bucket({"in/a.csv": b"id\n7\n"}, 1, lambda own, key: own == "PUT" and "_delta_log" in key, stalls=True)
    with serving(project, bucket):
        project.run()
        assert project.column("select max(attempt) from elt.instances where node = 'silver.items'") == [2]


def test_a_busy_store_is_retried_within_a_large_file(project: Project) -> None:
    rows = b"".join(b"%d,%s\n" % (number, b"x" * 100_000) for number in range(90))
    bucket = Bucket({"in/a.csv": b"id,text\n" + rows}, ONE_ATTEMPT, lambda own, key: (own, key) == ("GET", "in/a.csv"))
    # Each of the file's two parts is asked for on its own.
    bucket.refusals *= 2
    with serving(project, bucket):
        project.declare("""
external drop.items { path = 'a.csv', format csv, columns { id: int64 } }
l1 silver.items { from drop.items }""")
        project.run()
        assert (bucket.refusals, project.column("select count(*) from silver.items")) == (0, [90])


def test_folder_markers_are_not_files(project: Project) -> None:
    markers = ["in/", "in/march/", "in/april", "in/may_$folder$", "lake/items/", "lake/items/_delta_log/"]
    bucket = Bucket(dict.fromkeys(markers, b"") | {"in/march/a.csv": b"id\n1\n", "in/april/a.csv": b"id\n2\n"})
    with serving(project, bucket):
        assert project.run()["drop.items"]["batches"] == 2
        assert project.column("select id from silver.items order by id") == [1, 2]


def test_an_unchanged_object_is_downloaded_once(project: Project) -> None:
    bucket = Bucket({"in/a.csv": b"id\n7\n"})
    with serving(project, bucket):
        project.run()
        project.succeed("status")
        project.run()
    assert bucket.downloads.count("in/a.csv") == 1

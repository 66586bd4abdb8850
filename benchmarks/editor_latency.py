"""The time from an edit until the language server has published its diagnostics, in projects of 2,000 rules."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

from graphs import FEED, QUERY, RULES, ZONES, many_rules, write

EDITS = 20
EDITED = "l2 gold.rule_0 { sql {\nselect id, amount from silver.sales_0} }\n"


class Server:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.requests, self.replies = requests, replies

    def send(self, method: str, params: object, **fields: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
        self.requests.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.requests.flush()

    def receive(self) -> dict[str, Any]:
        length = int(self.replies.readline().split(b":")[1])
        self.replies.readline()
        return dict(json.loads(self.replies.read(length)))

    def codes(self, version: int) -> list[str]:
        """Waits for the diagnostics of this version of the open file."""
        while (params := self.receive().get("params", {})).get("version") != version:
            pass
        return [diagnostic["code"] for diagnostic in params["diagnostics"]]


def time_edits(elt: str, folder: Path, name: str) -> list[float]:
    """Edits the first rule, on which almost all others depend. Every second edit is an error, which the next fixes."""
    text, uri, times = (folder / name).read_text(), (folder / name).as_uri(), []
    with subprocess.Popen([elt, "lsp"], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        server = Server(process.stdin, process.stdout)
        server.send("initialize", {"capabilities": {}}, id=1)
        server.send("initialized", {})
        server.send("textDocument/didOpen", {"textDocument": {"uri": uri, "version": 0, "text": text}})
        server.codes(0)
        for version in range(1, EDITS + 1):
            added, expected = ("nothing", ["unknown-column"]) if version % 2 else (str(version), [])
            change = {"text": text.replace(EDITED, EDITED.replace("amount", f"amount + {added} as amount"))}
            start = time.perf_counter()
            document = {"uri": uri, "version": version}
            server.send("textDocument/didChange", {"textDocument": document, "contentChanges": [change]})
            if server.codes(version) != expected:
                sys.exit(f"the diagnostics of edit {version} are wrong")
            times.append(1000 * (time.perf_counter() - start))
        server.send("shutdown", None, id=2)
        server.send("exit", None)
        process.communicate()
    return times


def main(elt: str, scratch: Path) -> None:
    spread, _ = many_rules()
    readers = [
        f"l2 gold.rule_{number} {{ sql {{\n{QUERY.format('gold.rule_0', number, 'gold.rule_0')}}} }}\n"
        for number in range(1, RULES)
    ]
    projects = [
        ("A file for each rule", spread, "rules/rule_0.elt"),
        ("All rules in one file", {"all.elt": "".join(spread.values())}, "all.elt"),
        (
            "All read the edited rule",
            {"all.elt": "".join([ZONES, FEED.replace("NUMBER", "0"), EDITED, *readers])},
            "all.elt",
        ),
    ]
    print(f"\nFrom an edit to its diagnostics, over {EDITS} edits")
    for number, (title, files, name) in enumerate(projects):
        write(scratch / f"editor-{number}", files)
        times = time_edits(elt, (scratch / f"editor-{number}").resolve(), name)
        print(f"  {title:26}median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms", flush=True)

"""Talks to `elt test-sql`, which answers each line of JSON with one."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from project import ELT

from .oracle import Refused

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Mode:
    optimise: bool
    partitions: int = 1
    batch_size: int = 8192
    sort_joins: bool = False


class Crashed(Exception):
    """The process died or hung."""


class Driver:
    """It starts the process when it is needed, and so again after a crash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.process: subprocess.Popen[bytes] | None = None

    def run(self, sql: str, modes: Sequence[Mode]) -> list[dict[str, Any]]:
        """For each mode, either `rows` or the message `failed`."""
        request = json.dumps({"sql": sql, "modes": [asdict(mode) for mode in modes]})
        answer = json.loads(self.exchange(request.encode() + b"\n"), parse_float=Decimal)
        if "refused" in answer:
            raise Refused(answer["refused"])
        results: list[dict[str, Any]] = answer["results"]
        return results

    def exchange(self, request: bytes) -> bytes:
        if self.process is None:
            # A file, since a pipe that nobody reads would fill up and block the process.
            self.errors = tempfile.TemporaryFile()  # noqa: SIM115
            command, pipe = [str(ELT), "-C", str(self.folder), "test-sql"], subprocess.PIPE
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.errors)
        assert self.process.stdin and self.process.stdout
        earlier_errors = os.fstat(self.errors.fileno()).st_size
        # A dead process shows below, as the end of its output.
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(request)
            self.process.stdin.flush()
        answer, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
        while not answer.endswith(b"\n"):
            if not select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                self.close()
                raise Crashed(f"no answer in {TIMEOUT_SECONDS} seconds")
            chunk = os.read(self.process.stdout.fileno(), 1 << 16)
            if not chunk:
                status = self.process.wait()
                errors = os.pread(self.errors.fileno(), 2000, earlier_errors).decode(errors="replace")
                self.close()
                raise Crashed(f"exit status {status}: {errors.strip()}")
            answer += chunk
        return answer

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.errors.close()
            self.process = None

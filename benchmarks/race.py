"""Times whole processes in turns, each in a fresh folder, and checks that their answers agree."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROUNDS = 3


@dataclass
class Contender:
    name: str
    command: list[str | Path]
    # Fills the folder that it runs in. This is not timed.
    prepare: Callable[[Path], object]
    # Arguments for answers.py, which describes what it has left in the folder.
    answer: list[str | Path]


@dataclass
class Result:
    seconds: float
    peak_mib: float
    answer: str
    # What it printed in each round.
    outputs: list[str]


def script(name: str, *arguments: str | Path) -> list[str | Path]:
    return [sys.executable, HERE / f"{name}.py", *arguments]


def call(command: list[str | Path], folder: Path) -> str:
    """Heavy work is left to children, since a child's peak memory starts from its parent's."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command} failed: {done.stderr}")
    return done.stdout


def read_inputs(contender: Contender, folder: Path) -> None:
    """Each finds its input in the page cache, whatever the one before it has pushed out."""
    for path in [*folder.rglob("*"), *contender.command]:
        if isinstance(path, Path) and path.is_file():
            with path.open("rb") as file, open(os.devnull, "wb") as nowhere:
                shutil.copyfileobj(file, nowhere)


def measure(contender: Contender, folder: Path) -> tuple[float, float, str]:
    # No contender waits for the disk to take what the one before it left unsynced.
    os.sync()
    read_inputs(contender, folder)
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(contender.command, cwd=folder, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{contender.name} failed: {output.read()}{errors.read()}")
        return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output.read()


def race(title: str, contenders: list[Contender], scratch: Path) -> list[Result]:
    """Prints each one's median time and peak memory. The answers are those of the last round."""
    rounds: list[list[tuple[float, float, str]]] = [[] for _ in contenders]
    answers = []
    for number in range(1, ROUNDS + 1):
        for contender, measurements in zip(contenders, rounds, strict=True):
            with tempfile.TemporaryDirectory(dir=scratch) as name:
                contender.prepare(Path(name))
                measurements.append(measure(contender, Path(name)))
                if number == ROUNDS:
                    answers.append(call(script("answers", *contender.answer), Path(name)))
    print(f"\n{title}")
    results = []
    for contender, measurements, answer in zip(contenders, rounds, answers, strict=True):
        times, peaks, outputs = zip(*measurements, strict=True)
        results.append(Result(statistics.median(times), max(peaks), answer, list(outputs)))
        each = ", ".join(f"{seconds:.2f}" for seconds in times)
        print(f"  {contender.name:12}{results[-1].seconds:>7.2f} s{max(peaks):>7.0f} MiB  ({each})", flush=True)
    return results


def agree(*answers: str) -> None:
    if len(set(answers)) != 1:
        sys.exit("the answers differ:\n" + "\n".join(answers))


def stay_under(mib: int, results: list[Result]) -> None:
    if any(result.peak_mib >= mib for result in results):
        sys.exit(f"that is not under {mib} MiB")


def against_peers(title: str, contenders: list[Contender], scratch: Path) -> None:
    """The first contender is `elt`."""
    ours, *peers = race(title, contenders, scratch)
    agree(ours.answer, *(peer.answer for peer in peers))
    ratio = ours.seconds / min(peer.seconds for peer in peers)
    print(f"  The answers agree. elt takes {ratio:.3f} of the best peer's time.", flush=True)


def clone_project(elt: str, source: Path, target: Path) -> None:
    """A new link touches a source file, which the next run hashes once. That run is not timed."""
    clone(source, target)
    call([elt, "run"], target)


def clone(source: Path, target: Path) -> None:
    """Data files never change, so they are linked."""

    def place(old: str, new: str) -> None:
        if old.endswith((".csv", ".parquet")):
            os.link(old, new)
        else:
            shutil.copy2(old, new)

    shutil.copytree(source, target, copy_function=place, dirs_exist_ok=True)

"""Tests many queries in several processes, each with its own `elt` and DuckDB."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from .tester import Outcome, Tester

_tester: Tester


def test_all(folder: Path, seed: int, numbers: range, jobs: int) -> Iterator[tuple[int, Outcome]]:
    # DuckDB does not survive a fork. A worker's `elt` ends with the worker, which closes its input.
    pool = ProcessPoolExecutor(jobs, get_context("spawn"), initializer=_start, initargs=(folder, seed))
    try:
        yield from zip(numbers, pool.map(_test, numbers, chunksize=20), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(folder: Path, seed: int) -> None:
    global _tester
    _tester = Tester(folder, seed)


def _test(number: int) -> Outcome:
    return _tester.test(_tester.case(number))

"""The long run. Prints each failure once it is shrunk, and counts at the end."""

import argparse
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from project import Project

from .data import land
from .tester import WRONG_ROWS, Tester, Verdict, describe
from .workers import test_all

# The numbers of the queries that had each verdict and message.
Findings = dict[Verdict, dict[str, list[int]]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/differential", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--queries", type=int, default=10_000, help="how many to test")
    add("--seed", type=int, default=1, help="decides the rows and the queries")
    add("--first", type=int, default=0, help="the number of the first query")
    add("--jobs", type=int, default=os.cpu_count(), help="how many to test at once")
    add("--shrinks", type=int, default=2, help="how many failures with one message to shrink; ten times it for rows")
    add("--shrink-seconds", type=float, default=20, help="the time for shrinking one failure")
    add("--shrink-refusals", action="store_true", help="also shrink and print the queries that check refuses")
    add("--keep", type=Path, metavar="FOLDER", help="build the project in this new folder, and leave it there")
    arguments = parser.parse_args()
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists already")
    return arguments


def run(folder: Path, arguments: argparse.Namespace) -> Findings:
    land(Project(folder), arguments.seed)
    findings: Findings = {verdict: defaultdict(list) for verdict in Verdict}
    to_shrink = [Verdict.FAILED, Verdict.REFUSED] if arguments.shrink_refusals else [Verdict.FAILED]
    printed = set()
    numbers = range(arguments.first, arguments.first + arguments.queries)
    with closing(Tester(folder, arguments.seed)) as tester:
        for done, (number, outcome) in enumerate(test_all(folder, arguments.seed, numbers, arguments.jobs), 1):
            alike = findings[outcome.verdict][outcome.message]
            alike.append(number)
            # Wrong rows have no message that tells their causes apart, so more of them are shrunk.
            allowed = arguments.shrinks * (10 if outcome.message.startswith(WRONG_ROWS) else 1)
            if outcome.verdict in to_shrink and len(alike) <= allowed:
                case, shrunk = tester.shrink(tester.case(number), outcome, arguments.shrink_seconds)
                if case.sql not in printed:
                    printed.add(case.sql)
                    print(describe(case, shrunk), end="\n\n", flush=True)
            if done % 5000 == 0:
                failed = sum(map(len, findings[Verdict.FAILED].values()))
                print(f"{done} queries, {failed} failed", file=sys.stderr)
    return findings


def summarise(findings: Findings) -> None:
    for verdict, messages in findings.items():
        print(f"{sum(map(len, messages.values())):7} {verdict.value}")
        for message, numbers in sorted(messages.items(), key=lambda item: -len(item[1])):
            if message:
                print(f"{len(numbers):14} {message} (such as {', '.join(map(str, numbers[-3:]))})")


def main() -> int:
    arguments, started = parse_arguments(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="elt-differential-") as scratch:
        findings = run((arguments.keep or Path(scratch)).resolve(), arguments)
    print(f"{arguments.queries} queries of seed {arguments.seed} in {time.monotonic() - started:.0f} s")
    summarise(findings)
    return 1 if findings[Verdict.FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())

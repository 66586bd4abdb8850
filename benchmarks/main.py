"""Runs the workloads that are named, or all of them.

Usage: main.py ELT_BINARY [WORKLOAD...]. `scripts/benchmark` sets everything up and calls it.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import backfill
import branches
import changes
import cluster
import editor_latency
import feed
import graphs
import lineitem
import marts
import memory
import postgres
import python_step
import tpch
import why
import wide

WORKLOADS: dict[str, Callable[[str, Path], None]] = {
    "load": lineitem.load,
    "json": lineitem.json,
    "merge": lineitem.merge,
    "spread": lineitem.spread,
    "extract": postgres.extract,
    "publish": postgres.publish,
    "copy": postgres.copy,
    "check": graphs.check,
    "editor": editor_latency.main,
    "wide": wide.main,
    "scale": lineitem.scale,
    "spill": lineitem.spill,
    "memory": memory.main,
    "idle": graphs.idle,
    "cluster": cluster.main,
    "feed": feed.main,
    "tpch": tpch.main,
    "marts": marts.whole,
    "refresh": marts.small,
    "refresh-scale": marts.growth,
    "refresh-half": marts.half,
    "why": why.main,
    "branch": branches.main,
    "changes": changes.main,
    "changes-scale": changes.tenfold,
    "python": python_step.main,
    # Last, since it makes this process large, and a child's peak memory starts from its parent's.
    "backfill": backfill.main,
}

if __name__ == "__main__":
    elt, *names = sys.argv[1:]
    if not set(names) <= set(WORKLOADS):
        sys.exit(f"the workloads are {', '.join(WORKLOADS)}")
    with tempfile.TemporaryDirectory(prefix="elt-benchmark-") as folder:
        for name in names or WORKLOADS:
            WORKLOADS[name](str(Path(elt).resolve()), Path(folder))

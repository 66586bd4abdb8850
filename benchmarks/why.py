"""Times `elt why` for one order of TPC-H, in both directions, against the rebuild of each mart.

`WHY_SCALE` sets another scale factor than 1.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from marts import MARTS, PROJECT, TABLES, with_elt
from race import Contender, call, clone, race


def main(elt: str, scratch: Path) -> None:
    project, scale = scratch / "why", os.environ.get("WHY_SCALE", "1")
    project.mkdir()
    generator = Path(sys.executable).with_name("tpchgen-cli")
    call([generator, "parquet", "--scale-factor", scale, "--tables", ",".join(TABLES), "--output-dir", "in"], project)
    shutil.copy(PROJECT, project)
    call([elt, "run"], project)
    middle = """select l_orderkey, count(*) as lines from silver.lineitem
        where l_orderkey > (select div(max(o_orderkey), 2) from silver.orders) group by 1 order by 1 limit 1"""
    order, lines = json.loads(call([elt, "query", middle, "--format", "json"], project))[0].values()

    def why(name: str, node: str, *options: str) -> Contender:
        command: list[str | Path] = [elt, "why", node, "--where", f"o_orderkey = {order}", "--format", "json", *options]
        return Contender(name, command, lambda target: clone(project, target), ["rows", "lake/curated/pricing"])

    # `gold.pricing` does not read the orders, and only `gold.shipped` has a row for each.
    for mart in MARTS[1:]:
        contenders = [why("forward", "tpch.orders", "--to", f"gold.{mart}")]
        contenders += [why("backward", "gold.shipped")] if mart == "shipped" else []
        rebuild = with_elt("rebuild", elt, project, [mart], "--rebuild")
        *traces, rebuilt = race(f"One order, and gold.{mart}", [*contenders, rebuild], scratch)
        forward, *backward = (json.loads(trace.outputs[-1]) for trace in traces)
        if [row["fate"] for row in forward["rows"]] != ["kept"] or any(own["total"] != lines + 1 for own in backward):
            sys.exit(f"the answers are wrong: {forward} {backward}")
        ratios = " and ".join(f"{trace.seconds / rebuilt.seconds:.2f}" for trace in traces)
        print(f"  The answers are right. A trace takes {ratios} of the rebuild's time.", flush=True)

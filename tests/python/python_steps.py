"""A rule with a Python step, over the table of sales."""

import sys
import textwrap

from project import Project
from sales import sales

IDENTITY = "def transform(table):\n    return table\n"


def with_script(project: Project, steps: str, script: str, more: str = "") -> None:
    """Declares `gold.t` with these steps, and writes `s.py`. It uses the tests' own interpreter."""
    project.write("project.elt", (project.folder / "project.elt").read_text().split("\n", 1)[1])
    project.write("python.elt", f"project cases {{ python = '{sys.executable}' }}\n")
    sales(project, f"l2 gold.t {{\n{steps}\n}}\n{more}")
    project.write("s.py", textwrap.dedent(script))

"""Generates SQL queries, and compares `elt` with DuckDB and with itself without the optimiser.

`patterns.generate` builds a query as a `tree`, which `render` turns into SQL. `tester` sends that to `elt` (`driver`)
and to DuckDB (`oracle`), which hold the same `data`, and `shrink` makes a failing query smaller. `test_differential.py`
is the short run, and `scripts/differential` the long one.
"""

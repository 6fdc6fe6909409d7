"""The tables of docs/studies.md, made from benchmarks/results. `python -m benchmarks.tables` writes them in."""

import re

from benchmarks.projects import ROOT
from benchmarks.tables import filters, outcomes, rankings, searches

PAGE = ROOT / "docs/studies.md"
TABLES = {table.__name__: table for module in (outcomes, rankings, filters, searches) for table in module.TABLES}
PLACE = re.compile(r"^<!-- table: (\w+) -->\n(?:\|.*\n)*", re.MULTILINE)
"""A comment that names a table, and the table below it."""


def filled(page):
    return PLACE.sub(lambda place: f"<!-- table: {place[1]} -->\n{TABLES[place[1]]()}", page)

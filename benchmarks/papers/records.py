"""The studies' result files: for each seed, named lists of rows, and what they were measured with."""

import json
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd
import typer

from dntest import __version__

FOLDER = Path(__file__).parent / "results"
FORMAT = 1
SEEDS = (0, 1, 2)
DIGITS = 5


def read(study):
    stored = json.loads((FOLDER / f"{study}.json").read_text())
    if stored["format"] != FORMAT:
        raise ValueError(f"{study}.json has format {stored['format']}, and not {FORMAT}. Run the study again.")
    return stored["seeds"]


def rows(study, table):
    """Return a table's rows from every seed."""
    runs = read(study).items()
    return pd.DataFrame([{"seed": int(seed)} | row for seed, run in runs for row in run["tables"].get(table, [])])


def record(study, seed, measured):
    """Store the pairs of a table's name and a row that `measured` yields, in place of this seed's earlier ones."""
    start, tables, file = time.process_time(), defaultdict(list), FOLDER / f"{study}.json"
    for table, row in measured:
        tables[table].append({key: _plain(value) for key, value in row.items()})
        print(f"{study}, seed {seed}, {table}: {tables[table][-1]}", flush=True)
    run = {"dntest": __version__, "seconds": round(time.process_time() - start), "tables": tables}
    seeds = (read(study) if file.exists() else {}) | {str(seed): run}
    file.write_text(_row_per_line({"format": FORMAT, "seeds": dict(sorted(seeds.items()))}) + "\n")


def command(study, measure, seeds=SEEDS):
    """Run a study from the command line. `measure` takes a `Reference` and a seed."""

    def main(reference: Path, fashion: str = "", seed: list[int] = seeds):
        """REFERENCE is the folder of published data and models. FASHION is a path as in params.yaml."""
        from benchmarks.papers.reference import Reference

        for one in seed:
            record(study, one, measure(Reference(reference.resolve(), fashion), one))

    typer.run(main)


def _plain(value):
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return None if pd.isna(value) else round(value, DIGITS)
    return value


def _row_per_line(value, indent=""):
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + json.dumps(row) for row in value) + f"\n{indent}]"
    if isinstance(value, dict):
        items = (f"{inner}{json.dumps(key)}: {_row_per_line(one, inner)}" for key, one in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    return json.dumps(value)

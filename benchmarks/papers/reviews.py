"""WDR against DistXplore and PWWS on a DistilBERT, with short film reviews."""

import pandas as pd

from benchmarks.papers.harness import study_spec
from benchmarks.papers.records import command
from benchmarks.papers.texts import compare, split, text_harness


def measure(reference, seed):
    table = pd.read_csv(reference.folder / "rt_polarity.csv")
    parts = split(table[table["text"].str.split().str.len() <= 12], 500, seed)
    yield from compare(
        text_harness(parts, seed, {"load": "benchmarks.papers.bert:load"}), study_spec("reviews"), {"": {}}
    )


if __name__ == "__main__":
    command("reviews", measure, seeds=(0,))

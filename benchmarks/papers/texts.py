"""Wang et al. (2023) on texts: does WDR miss DistXplore's errors, and catch those of PWWS?"""

from pathlib import Path

import pandas as pd

from benchmarks.papers.distxplore import detection
from benchmarks.papers.harness import CACHE, Harness, as_suite, study_spec
from benchmarks.papers.records import command

WORDNET = Path("/usr/share/wordnet")
TEST_ROWS = 1500
UNCAPPED = {"changed": 1.0}
VARIANTS = {"": {}, ", no cap": UNCAPPED, ", no cap, more mutation": UNCAPPED | {"mutation_rate": 0.1}}
"""At its default rate DistXplore seldom mutates a text twice, so lifting the cap alone may change little."""


def train_reader(table, seed, file):
    from benchmarks.frameworks import keras

    texts, layers = table["text"].to_numpy(dtype=object), keras.layers
    keras.utils.set_random_seed(seed)
    (words := layers.TextVectorization(10_000, output_sequence_length=64)).adapt(texts)
    body = [layers.Embedding(10_000, 32), layers.GlobalAveragePooling1D(), layers.Dense(32, "relu")]
    model = keras.Sequential([keras.Input((), dtype="string"), words, *body, layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    model.fit(texts, table["label"].to_numpy(), epochs=4, verbose=0)
    file.parent.mkdir(parents=True, exist_ok=True)
    model.save(file)


def split(table, test_rows, seed):
    table = table.sample(frac=1, random_state=seed)
    return table[test_rows:], table[:test_rows]


def text_harness(parts, seed, settings):
    return Harness(*(as_suite(one["text"].to_numpy(dtype=object), one["label"]) for one in parts), seed, settings)


def compare(harness, spec, variants):
    def with_wordnet(method, **changes):
        return method.model_copy(update={"synonyms": str(WORDNET)} | changes)

    searches = {
        f"distxplore{name}": with_wordnet(spec.generators["distxplore"], **own) for name, own in variants.items()
    }
    searches["pwws"] = with_wordnet(spec.generators["pwws"])
    errors = {name: harness.generate(one).errors() for name, one in searches.items()}
    changed = {name: one.table["distance"].mean() for name, one in errors.items()}
    yield "model", {"accuracy": harness.accuracy()}
    inputs = {name: one.inputs for name, one in errors.items()}
    for row in detection(harness, "wdr", with_wordnet(spec.defences["wdr"]), inputs):
        yield "detection", row | {"changed": changed.get(row["suite"])}


def measure(reference, seed):
    parts, file = (
        split(pd.read_csv(reference.folder / "ag_news_test.csv"), TEST_ROWS, seed),
        CACHE / f"news-{seed}.keras",
    )
    train_reader(parts[0], seed, file)
    yield from compare(text_harness(parts, seed, {"path": str(file)}), study_spec("news"), VARIANTS)


if __name__ == "__main__":
    command("texts", measure)

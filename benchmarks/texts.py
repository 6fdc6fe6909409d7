"""WDR against DistXplore and PWWS: on a Keras model of AG News, and on DistilBERT with film reviews."""

from pathlib import Path

import pandas as pd
import typer

from benchmarks.projects import ROOT, inside, place, run


def split(table, test):
    table = table.sample(frac=1, random_state=0)
    Path("data").mkdir(exist_ok=True)
    table[:test].to_csv("data/test.csv", index=False)
    table[test:].to_csv("data/train.csv", index=False)
    return table[test:]


def news(reference):
    from dntest.models.tensorflow import start_tensorflow

    start_tensorflow()
    import keras

    train, layers = split(pd.read_csv(reference / "ag_news_test.csv"), 1500), keras.layers
    texts = train["text"].to_numpy(dtype=object)
    keras.utils.set_random_seed(0)
    (words := layers.TextVectorization(10_000, output_sequence_length=64)).adapt(texts)
    body = [layers.Embedding(10_000, 32), layers.GlobalAveragePooling1D(), layers.Dense(32, "relu")]
    model = keras.Sequential([keras.Input((), dtype="string"), words, *body, layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    model.fit(texts, train["label"].to_numpy(), epochs=4, verbose=0)
    model.save("reader.keras")


def reviews(reference):
    table = pd.read_csv(reference / "rt_polarity.csv")
    split(table[table["text"].str.split().str.len() <= 12], 500)
    place(ROOT / "benchmarks/bert.py", "bert.py")


STUDIES = {"news": news, "reviews": reviews}


def main(reference: Path, wordnet: Path = Path("/usr/share/wordnet"), study: list[str] = [*STUDIES]):  # noqa: B006
    """REFERENCE holds ag_news_test.csv and rt_polarity.csv."""
    reference, wordnet = reference.resolve(), wordnet.resolve()
    for name in study:
        with inside(name):
            STUDIES[name](reference)
            for file in (*wordnet.glob("data.*"), *wordnet.glob("index.*")):
                place(file, f"wordnet/{file.name}")
            place(ROOT / (spec := f"specs/studies/{name}.yaml"), spec)
            metrics = run(spec, "--no-dvc")
            defence = metrics["defences"]["wdr"]
            print(f"{name}: {defence['false_alarms']:.1%} false alarms")
            print(pd.DataFrame(defence["suites"]).round(3).to_string())
            print(pd.json_normalize(list(metrics["suites"].values())).set_axis(list(metrics["suites"])).T.to_string())


if __name__ == "__main__":
    typer.run(main)

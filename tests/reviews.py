"""Made-up film reviews, whose one telling word decides their class."""

from pathlib import Path

import numpy as np

from dntest.data.formats.csv_io import write_csv

TELLING = (["awful", "boring", "clumsy"], ["great", "lovely", "clever"])
RARE = {
    "awful": "dire",
    "boring": "tedious",
    "clumsy": "awkward",
    "great": "superb",
    "lovely": "fine",
    "clever": "deft",
}
PLAIN = ["film", "story", "music", "ending", "camera", "script", "acting", "pace", "scene", "voice", "plot", "cast"]


def reviews(count, seed=0):
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    texts = [
        "The {}, the {} and the {} make a {} {}!".format(
            *random.choice(PLAIN, 3), random.choice(TELLING[label]), random.choice(PLAIN)
        )
        for label in labels
    ]
    return np.array(texts, dtype=object), labels


def save_reviews(path, count, seed=0):
    texts, labels = reviews(count, seed)
    write_csv(Path(path), ["text", "label"], zip(texts, np.array(["bad", "good"])[labels], strict=True))


def save_synonyms(path):
    write_csv(Path(path), ["word", "synonyms"], [*RARE.items(), ("film", "movie; picture"), ("story", "tale")])
    return str(path)


def reader(keras):
    """A Keras model that takes strings, trained on these reviews."""
    keras.utils.set_random_seed(0)
    layers, (texts, labels) = keras.layers, reviews(400, seed=1)
    words = layers.TextVectorization(vocabulary=["the", "and", "make", "a", *PLAIN, *RARE], output_sequence_length=12)
    body = [layers.Embedding(30, 8), layers.GlobalMaxPooling1D(), layers.Dense(8, "relu"), layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((), dtype="string"), words, *body])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(texts, labels, epochs=4, verbose=0)
    return model

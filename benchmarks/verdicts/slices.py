"""How often the slice search confirms a planted fault, finds its cases, names it, and errs on a harmless retrain.

Every trial of a row has its own baseline and its own tested model. The gates are those that `dntest init` would write.
"""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks.verdicts import slice_peers
from benchmarks.verdicts.slice_data import CACHE, Answers, Cifar, News, TestSet, head
from dntest.core.arrays import softmax
from dntest.data.metadata import GROUP
from dntest.data.privacy import Disclosure
from dntest.data.texts import TextModality
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.gates import evaluate_gate
from dntest.evaluation.limits import Sizing
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.references import References
from dntest.evaluation.slices.finder import SliceFinder
from dntest.evaluation.slices.naming import CLASS
from dntest.evaluation.suite_results import CORRECTNESS, SuiteResults
from dntest.methods.context import Context
from dntest.methods.slicers import Column, Embedding, Properties
from dntest.methods.slicers.base import SliceData, checked_slices
from dntest.methods.slicers.conditions import Attribute
from dntest.methods.slicers.embedding import unit_length
from dntest.spec.schema import SLICE_MAX_DROP
from dntest.tasks import Classification

TASK = Classification()
CONTEXT = Context(TASK, TextModality(), seed=0)
CLUSTER_COUNTS = (25, 100, 200)


class Trial:
    """Two models on one test set, and the cases that a fault was planted in, if any."""

    def __init__(self, test, baseline, tested, planted=None):
        self.test, self.answers, self.planted = test, tested, planted
        self.ids = pd.Series(np.arange(len(test.labels))).astype(str)
        self.baseline, self.tested = map(self._results, (baseline, tested))
        self.tested.cases["baseline_error"] = self.baseline.cases["error"]
        right, groups = ~self.baseline.cases["error"].to_numpy(bool), np.arange(len(test.labels))
        sizing = Sizing.of(METRICS["accuracy"], 1.0 * right[:, None], test.labels, groups, cancels=True)
        self.clean = sizing.limits() | {"class_max_drop": sizing.class_limit()}
        self.drops = right * 1.0 - ~self.tested.cases["error"].to_numpy(bool)

    def _results(self, answers):
        labels, predictions = self.test.labels, answers.logits.argmax(axis=1)
        columns = {"case": self.ids, "source": self.ids, "label": labels, "error": predictions != labels}
        columns |= {"prediction_name": np.take(self.test.classes, predictions)}
        cases = pd.DataFrame(columns | {CORRECTNESS: TASK.correctness(answers.logits, labels)})
        return SuiteResults(cases, np.ones(len(cases), bool), METRICS)

    @cached_property
    def own_features(self):
        return unit_length(self.answers.activations)

    def _proposals(self, slicer, features=None):
        data = SliceData(self.test.labels, self.test.metadata, self.test.properties, features)
        return checked_slices(slicer.slices(data, CONTEXT), len(data))

    @cached_property
    def _own(self):
        return self._proposals(Embedding(), self.own_features)

    def search(self, encoder=False, columns=True, properties=True):
        """Return the slices that the gate's search finds."""
        test = self.test
        features = {"similar": test.encoded if encoder else self.own_features}
        if encoder and ENCODED.get("features") is not test.encoded:
            ENCODED.update(features=test.encoded, proposals=self._proposals(Embedding(), test.encoded))
        proposals = {"similar": ENCODED["proposals"] if encoder else self._own}
        attributes = {CLASS: pd.Series(pd.Categorical.from_codes(test.labels, test.classes))}
        attributes |= {Attribute("property", name): column for name, column in test.properties.items()}
        if properties:
            proposals["looks"] = self._proposals(Properties())
        if columns and len(test.metadata.columns):
            proposals["columns"] = self._proposals(Column())
            attributes |= {Attribute("metadata", name): column for name, column in test.metadata.items()}
        gate = Gate(slices=list(proposals), max_drop=max(SLICE_MAX_DROP, self.clean["max_drop"]))
        cases = pd.DataFrame({"case": self.ids, GROUP: self.ids})
        shown = Disclosure(frozenset(test.metadata.columns))
        finder = SliceFinder(cases, test.labels, attributes, proposals, "cases", features, disclosure=shown)
        return finder.find(gate, self.tested, References(self.baseline)).slices

    def outcome(self, is_right=lambda name: None, **options):
        slices = self.search(**options)
        row = {"confirmed": any(one.confirmed for one in slices)}
        row |= {"stopped": any(one.outcome != "pass" for one in slices)}
        row |= {"name": slices[0].name if slices else ""}
        if self.planted is None:
            return row
        inside = [self.planted[np.array(one.cases, dtype=int)] for one in slices]
        # A slice is the planted one if a quarter of its cases are planted, or it holds half of the planted cases.
        is_planted = [own.mean() >= 0.25 or own.sum() >= self.planted.sum() / 2 for own in inside]
        row |= {"found": any(hit and one.confirmed for hit, one in zip(is_planted, slices, strict=True))}
        return row | {"precision": inside[0][:10].mean() if slices else 0, "named": is_right(row["name"])}

    def facts(self):
        """Return the planted slice's size and drop, and the verdicts of the gates that know no slices."""
        limits = {key: self.clean[key] for key in ("max_drop", "class_max_drop")}
        gates = {"overall": Gate(max_drop=limits["max_drop"]), "per_class": Gate(**limits)}
        references, classes = References(self.baseline), self.test.classes
        row = {name: evaluate_gate(gate, self.tested, references, classes).verdict for name, gate in gates.items()}
        if self.planted is None:
            return row
        return row | {"size": self.planted.sum(), "drop": self.drops[self.planted].mean(), "total": self.drops.mean()}

    def rivals(self, encoder):
        """Return the precision@10 of the cluster that lost most, for each rival and each number of clusters.

        They get the same measure of loss as dntest. With `by_loss`, a cluster's cases are ordered by it too.
        """
        loss = (self.baseline.cases[CORRECTNESS] - self.tested.cases[CORRECTNESS]).to_numpy()
        points, row = slice_peers.reduced(self.test.encoded if encoder else self.own_features), {}
        for count in CLUSTER_COUNTS:
            clusters = slice_peers.k_means(points, count)
            mixture = slice_peers.domino(points, self.test.labels, softmax(self.answers.logits), clusters)
            for name, found in (("k-means", clusters), ("domino", mixture)):
                worst = max(
                    (rows for rows in found if len(rows) >= 10), key=lambda rows: loss[rows].sum() / len(rows) ** 0.5
                )
                ranks = np.arange(len(worst)) + np.argsort(np.argsort(-loss[worst]))
                row[f"{name} {count}"] = self.planted[worst[:10]].mean()
                row[f"{name} {count} by_loss"] = self.planted[worst[np.argsort(ranks)[:10]]].mean()
        return row

    def narrowed(self, rows, baseline):
        test = self.test
        tables = (table.iloc[rows].reset_index(drop=True) for table in (test.properties, test.metadata))
        models = (Answers(*(one[rows] for one in answers)) for answers in (baseline, self.answers))
        encoded = None if test.encoded is None else test.encoded[rows]
        return Trial(TestSet(test.labels[rows], test.classes, *tables, encoded), *models, self.planted[rows])


ENCODED = {}
"""The latest proposals from an encoder's features, which do not depend on the models."""


def seed(trial, role):
    return 100_000 + 100 * trial + role


def mislabelled(labels, rows, rng):
    """Give a random 30% to 90% of these rows one other label."""
    other = (labels[rows][0] + rng.integers(1, labels.max() + 1)) % (labels.max() + 1)
    return np.where(rows & (rng.random(len(rows)) < rng.uniform(0.3, 0.9)), other, labels)


class Trials:
    """Each method yields the rows of one trial."""

    def __init__(self, data, development, encoders):
        self.cifar, self._data = Cifar(data / "cifar100.npz", development, encoders), data
        self.embeddings = [("own", False), *[("encoder", True)] * encoders]
        self.test = self.cifar.test_set()[0]
        self.good = lru_cache(4)(self.good)

    def good(self, number, role=0, decays=True):
        return head(self.cifar.x, self.cifar.y, seed(number, role), decays)(self.cifar.x_test)

    def lacking(self, fine, number, role):
        cifar, kept = self.cifar, self.cifar.train_fine != fine
        return head(cifar.x[kept], cifar.y[kept], seed(number, role))(cifar.x_test)

    def harmless(self, number):
        trial = Trial(self.test, self.good(number), self.good(number, 1))
        yield {"fault": "none", "embedding": "own"} | trial.outcome() | trial.facts()
        for embedding, encoder in self.embeddings[1:]:
            yield {"fault": "none", "embedding": embedding} | trial.outcome(encoder=encoder)

    def noisy(self, number):
        trial = Trial(self.test, self.good(number, 2, False), self.good(number, 3, False))
        yield {"fault": "none, constant rate", "embedding": "own"} | trial.outcome() | trial.facts()

    def subclass(self, number):
        cifar, rng = self.cifar, np.random.default_rng(number)
        fine = cifar.planted[number % len(cifar.planted)]
        planted, baseline = cifar.fine == fine, self.good(number)
        of_class = f"class {self.test.classes[cifar.labels[planted][0]]}"
        wrong = head(cifar.x, mislabelled(cifar.y, cifar.train_fine == fine, rng), seed(number, 5))(cifar.x_test)
        for fault, tested in (("missing", self.lacking(fine, number, 4)), ("mislabelled", wrong)):
            trial = Trial(self.test, baseline, tested, planted)
            row = {"fault": fault} | trial.facts()
            for embedding, encoder in self.embeddings:
                is_compared = self.embeddings[1:] and number < len(cifar.planted) and fault == "missing"
                rivals = trial.rivals(encoder) if is_compared else {}
                yield (
                    row
                    | {"embedding": embedding}
                    | trial.outcome(lambda name: of_class in name, encoder=encoder)
                    | rivals
                )
        # The same fault, with fewer of its cases in the test set.
        rows = np.flatnonzero(~planted | (np.cumsum(planted) <= (25, 50)[number % 2]))
        trial = trial.narrowed(rows, baseline)
        yield {"fault": "mislabelled, fewer", "embedding": "own"} | trial.facts() | trial.outcome()

    def larger(self, number):
        cifar, rng = self.cifar, np.random.default_rng(number)
        fine = rng.permutation(np.unique(cifar.fine[cifar.labels == number // 2 % 20]))[: (2, 5)[number % 2]]
        labels = mislabelled(cifar.y, np.isin(cifar.train_fine, fine), rng)
        tested = head(cifar.x, labels, seed(number, 6))(cifar.x_test)
        trial = Trial(self.test, self.good(number), tested, np.isin(cifar.fine, fine))
        yield {"fault": "mislabelled, more", "embedding": "own"} | trial.facts() | trial.outcome()

    def repaired(self, number):
        """The retrain loses one fine class, and gains another that the baseline lacked."""
        fine, other = (self.cifar.planted[(number + step) % 50] for step in (0, 17))
        trial = Trial(self.test, self.lacking(other, number, 7), self.lacking(fine, number, 8), self.cifar.fine == fine)
        yield {"fault": "missing, another repaired", "embedding": "own"} | trial.facts() | trial.outcome()

    def cameras(self, number):
        """The baseline learnt from a camera's images, and the faulty retrain did not."""
        cifar = self.cifar
        for camera, adjective in (("night", "dark"), ("soft", "blurred")):
            (test, features, taken), shares = cifar.test_set(camera, number), enumerate((0.2, 0.2, 0), start=10)
            baseline, harmless, faulty = (
                head(cifar.with_camera(camera, share, seed(number, role)), cifar.y, seed(number, role))(features)
                for role, share in shares
            )
            if camera == "night":
                yield {"fault": "none, night camera", "embedding": "own"} | Trial(test, baseline, harmless).outcome()
            trial = Trial(test, baseline, faulty, taken)
            row = {"fault": camera} | trial.facts()

            def is_right(name, words=(adjective, f"camera = {camera}")):
                return any(word in name for word in words) and "class" not in name

            yield row | {"embedding": "own"} | trial.outcome(is_right)
            yield row | {"embedding": "own, no column"} | trial.outcome(is_right, columns=False)
            yield row | {"embedding": "own alone"} | trial.outcome(is_right, columns=False, properties=False)

    def texts(self, number):
        news, rng = self.news, np.random.default_rng(number)
        in_training, planted = news.about[news.TOPICS[number % len(news.TOPICS)]]
        labels = (news.y, news.y, mislabelled(news.y, in_training, rng))
        baseline, harmless, faulty = (head(news.x, y, seed(number, role))(news.x_test) for role, y in enumerate(labels))
        yield {"fault": "none, texts", "embedding": "own"} | Trial(news.test, baseline, harmless).outcome()
        trial = Trial(news.test, baseline, faulty, planted)
        of_class = f"class {news.test.classes[np.bincount(news.test.labels[planted]).argmax()]}"
        for embedding, encoder in self.embeddings:
            outcome = trial.outcome(lambda name: of_class in name, encoder=encoder)
            yield {"fault": "topic", "embedding": embedding} | trial.facts() | outcome | trial.rivals(encoder)

    @cached_property
    def news(self):
        return News(self._data / "ag_news_test.csv", encoders=len(self.embeddings) > 1)


COUNTS = {"subclass": 100, "harmless": 100, "cameras": 20, "texts": 30, "noisy": 30}
COUNTS |= {"larger": 15, "repaired": 12}
OUTCOMES = ["found", "named", "precision", "size", "drop", "total", "overall", "per_class"]
"""The columns that some kinds of trial lack."""


def show(results):
    def table(title, content):
        print(f"\n{title}\n{content.to_string(float_format='{:.2f}'.format)}")

    results = results.reindex(columns=results.columns.union(OUTCOMES))
    results = results.assign(
        **{name: results[name].astype(float) for name in ("confirmed", "stopped", "found", "named")}
    )
    for gate in ("overall", "per_class"):
        results[f"{gate} stops"] = (results[gate] != "pass").where(results[gate].notna()).astype(float)
        results[f"{gate} fails"] = (results[gate] == "fail").where(results[gate].notna()).astype(float)
    by_row, gates = (
        ["fault", "embedding"],
        [f"{gate} {how}" for gate in ("overall", "per_class") for how in ("fails", "stops")],
    )

    def counted(rows, keys, columns, how="sum"):
        groups = rows.groupby(keys, observed=True)
        return groups[columns].agg(how).assign(trials=groups.size())

    harmless, faults = results[results["drop"].isna()], results.dropna(subset="drop")
    table("Harmless retrains", counted(harmless, by_row, ["confirmed", "stopped", *gates]))
    table(
        "Faults",
        counted(faults, by_row, ["size", "drop", "total", "found", "stopped", "precision", "named", *gates], "mean"),
    )
    found = faults[faults["found"] == 1]
    table("Faults that were confirmed", counted(found, by_row, ["precision", "named"], "mean"))
    points = pd.cut(100 * faults["drop"], [-100, 5, 15, 25, 35, 50, 100], right=False).rename("points")
    hidden = faults["fault"].str.match("missing$|mislabelled") & faults["embedding"].isin(["own", "encoder"])
    table("By size and drop", counted(faults[hidden], ["embedding", "size", points], ["found", "stopped", *gates]))
    table("Two changes", counted(faults[faults["fault"].str.contains("repaired")], points, ["found", "stopped"]))
    rivals = [column for column in faults if column.startswith(("k-means", "domino"))]
    table("Precision@10", counted(faults.dropna(subset=rivals), by_row, ["precision", *rivals], "mean").T)


def main(
    data: Annotated[Path, typer.Argument(help="The folder with cifar100.npz and ag_news_test.csv.")],
    development: bool = False,
    encoders: Annotated[bool, typer.Option(help="Also slice by pretrained encoders, and run the rivals.")] = True,
    only: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(COUNTS)}.")] = None,
    share: Annotated[float, typer.Option(help="The share of the trials to run. Finished ones are kept.")] = 1.0,
):
    trials, files = Trials(data, development, encoders), []
    folder = CACHE / (("development" if development else "trials") + " without encoders" * (not encoders))
    folder.mkdir(parents=True, exist_ok=True)
    for kind in only or COUNTS:
        for number in range(round(share * COUNTS[kind])):
            files.append(folder / f"{kind}-{number}.json")
            if not files[-1].exists():
                pd.DataFrame(getattr(trials, kind)(number)).to_json(files[-1])
    show(pd.concat(map(pd.read_json, files), ignore_index=True))


if __name__ == "__main__":
    typer.run(main)

"""How often the gates that `dntest init` writes fail a harmless retrain, and how often they stop a damaged one.

Every trial has its own baseline, peers, tested model and sample of the test set, and its own gates, which are chosen
from its baseline as `dntest init` would. So the trials of one cell share no model.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from benchmarks.verdicts.retrains import Problem
from dntest.comparison.first_gates import Outcomes, first_gates, positive_class
from dntest.evaluation.gate_config import Gate
from dntest.evaluation.gates import References, evaluate_gate
from dntest.evaluation.metrics import METRICS
from dntest.evaluation.regressions import tolerated_errors
from dntest.evaluation.suite_results import SuiteResults
from dntest.evaluation.verdict import worst
from dntest.reports.style import BLUE, GREEN, GREY, VERMILION, figure
from dntest.tasks.classification_metrics import classification_metrics
from dntest.workflows.init.template import GATED

SIZES = {500: VERMILION, 2000: BLUE, 10_000: GREEN}
SHARES = (0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05)
PEERS, PILOTS, SOURCES, PINNED = 4, 10, 1000, 20
POINT_LIMIT = 0.01
BY_HAND = Gate(max_drop=POINT_LIMIT, per_class=True)


def seed(trial, role):
    """Role 0 is the baseline, 1 a harmless retrain, 2 to 5 the peers, and the rest are damaged."""
    return 1000 + 100 * trial + role


def score(problem, model, metric):
    labels = problem.data["labels"]
    return (model["test"] == labels)[labels == 1 if metric == "recall" else slice(None)].mean()


def share_that_loses(problem, drop):
    """Return the share of the data with which models lose this much accuracy, by models that no trial uses."""
    shares = (1.0, *SHARES)
    scores = [
        np.mean([score(problem, problem.retrain(one, share), "accuracy") for one in range(PILOTS)]) for share in shares
    ]
    return round(float(np.exp(np.interp(drop, scores[0] - np.array(scores), np.log(shares)))), 3)


class Trial:
    def __init__(self, problem, number, size):
        self.labels, self.baseline = problem.data["labels"], problem.retrain(seed(number, 0))
        self.classes = [str(one) for one in range(self.labels.max() + 1)]
        test = np.random.default_rng([number, size]).permutation(len(self.labels))[:size]
        turns = pd.Series(test).groupby(self.labels[test]).cumcount()
        self.rows = {"test": test} | dict.fromkeys(GATED, test[np.argsort(turns, kind="stable")[:SOURCES]])
        written = first_gates({suite: self._outcomes(suite) for suite in self.rows}, len(self.classes))
        self.gates = {name: Gate(**gate) for name, gate in written.items()}
        positive = positive_class(self.labels[test], len(self.classes))
        self.metrics = METRICS | classification_metrics(np.ravel, len(self.classes), positive)
        self._baseline = self.results(self.baseline)

    def _outcomes(self, suite):
        rows = self.rows[suite]
        right, right_source = (self.baseline[one][rows] == self.labels[rows] for one in (suite, "test"))
        return Outcomes(self.labels[rows], right, right & right_source, np.arange(len(rows)))

    def results(self, model):
        def of(suite, rows):
            labels, predictions = self.labels[rows], model[suite][rows]
            cases = pd.DataFrame({"source": rows, "label": labels, "error": predictions != labels})
            sources = (
                None if suite == "test" else cases.assign(error=model["test"][rows] != labels, zero_gradient=False)
            )

            def statistics(metric):
                return metric.statistics(predictions[:, None], labels).astype(float)

            return SuiteResults(cases, np.ones(len(rows), bool), self.metrics, sources, task_statistics=statistics)

        return {suite: of(suite, rows) for suite, rows in self.rows.items()}

    def verdict(self, model, peers=(), gates=None):
        tested, peers = self.results(model), [self.results(peer) for peer in peers]

        def outcome(gate):
            own_peers = {str(index): peer[gate.suite] for index, peer in enumerate(peers)}
            references = References(self._baseline[gate.suite], own_peers)
            return evaluate_gate(gate, tested[gate.suite], references, self.classes).verdict

        return worst(map(outcome, gates or self.gates.values()))

    def by_point_value(self, model):
        """The rule of a team without intervals: fail if the accuracy, or a rare class's recall, is a point lower."""
        rows = self.rows["test"]
        drops = (self.baseline["test"][rows] == self.labels[rows]) * 1.0 - (model["test"][rows] == self.labels[rows])
        of_rare_class = drops[self.labels[rows] == 1].mean() if "clean_recall" in self.gates else 0
        return "fail" if max(drops.mean(), of_rare_class) > POINT_LIMIT else "pass"


def comparisons(problem, trials):
    two_points = share_that_loses(problem, 0.02)
    metric, gated = ("accuracy", "clean") if problem.positive is None else ("recall", "clean_recall")
    for number in range(trials):
        peers = [problem.retrain(seed(number, 2 + peer)) for peer in range(PEERS)]
        tested = {
            "harmless": problem.retrain(seed(number, 1)),
            "two points": problem.retrain(seed(number, 6), two_points),
        }
        tested |= {share: problem.retrain(seed(number, 7 + index), share) for index, share in enumerate(SHARES)}
        for size in SIZES:
            trial = Trial(problem, number, size)
            for kind, model in tested.items():
                verdicts = {"init": trial.verdict(model)}
                if kind not in SHARES:
                    verdicts["init, peers"] = trial.verdict(model, peers)
                    verdicts["per_class"] = trial.verdict(model, gates=[BY_HAND])
                    verdicts["per_class, peers"] = trial.verdict(model, peers, [BY_HAND])
                    verdicts["point value"] = trial.by_point_value(model)
                drops = {
                    one: score(problem, trial.baseline, one) - score(problem, model, one)
                    for one in ("accuracy", metric)
                }
                row = {"data": problem.name, "size": size, "kind": kind, "stated": trial.gates[gated].max_drop}
                row |= {"drop": drops[metric], "accuracy_drop": drops["accuracy"]}
                yield from (row | {"rule": rule, "verdict": verdict} for rule, verdict in verdicts.items())


def pinned_suites(problem, trials):
    """Pin a damaged model's newly broken cases, and test a harmless retrain on them."""
    labels = problem.data["labels"]
    for number in range(trials):
        baseline, healthy = (problem.retrain(seed(number, role)) for role in (0, 1))
        damaged = problem.retrain(seed(number, 7 + SHARES.index(0.25)), 0.25)
        broken = np.flatnonzero((baseline["test"] == labels) & (damaged["test"] != labels))
        surest = broken[np.argsort(-baseline["confidence"][broken])[:PINNED]]
        least_confident = broken[np.argsort(damaged["confidence"][broken])[:PINNED]]
        most = tolerated_errors(np.ones(len(surest), bool), baseline["confidence"][surest])
        wrong = healthy["test"] != labels
        yield {
            "data": problem.name,
            "max": most,
            "fails": wrong[surest].sum() > most,
            "fails on the least confident, with max 0": wrong[least_confident].any(),
        }


def detection_curve(rows):
    """Fit the chance that a retrain does not ship to its true drop, which is its drop on the whole test split."""
    return LogisticRegression(C=1e6).fit(100 * rows[["drop"]].to_numpy(), rows["verdict"] != "pass")


def caught(rows):
    curve, is_stated = detection_curve(rows), (rows["drop"] / rows["stated"]).between(1, 1.25)
    return pd.Series(
        {
            "stopped 95% of the time": (logit(0.95) - curve.intercept_[0]) / curve.coef_[0, 0],
            "stated by init": 100 * rows["stated"].mean(),
            "pairs that lost 1 to 1.25 times that": is_stated.sum(),
            "of those, stopped": (rows["verdict"] != "pass")[is_stated].sum(),
        }
    )


def plot(table, path):
    with figure(path, height=6.6, rows=table["data"].nunique()) as panels:
        for axes, (name, rows) in zip(panels, table.groupby("data"), strict=True):
            drops = np.linspace(0, 150 * rows["stated"].groupby(rows["size"]).mean().max(), 200)
            for size, own in rows.groupby("size"):
                stopped = detection_curve(own).predict_proba(drops[:, None])[:, 1]
                axes.plot(drops, 100 * stopped, color=SIZES[size], label=f"{size:,} cases")
                axes.axvline(100 * own["stated"].mean(), color=SIZES[size], linestyle="--", linewidth=1)
            axes.axhline(95, color=GREY, linewidth=1)
            axes.set(title=name, ylabel="stopped, %", ylim=(-4, 104))
        panels[0].legend(loc="lower right")
        panels[-1].set_xlabel("true drop in points (dashed: the drop that init says it catches)")


def show(problems, trials):
    table = pd.DataFrame([row for problem in problems for row in comparisons(problem, trials)])
    for kind in ("harmless", "two points"):
        rows = table[table["kind"] == kind]
        print(kind, rows.groupby("data")["accuracy_drop"].agg(["mean", "std"]).mul(100).round(2), sep="\n")
        counts = pd.crosstab([rows["data"], rows["size"], rows["rule"]], rows["verdict"]).unstack()
        print(counts.swaplevel(axis=1).sort_index(axis=1).to_string(), end="\n\n")
    sampled = table[(table["rule"] == "init") & (table["size"] < max(SIZES))]
    print(sampled.groupby(["data", "size"])[["drop", "verdict", "stated"]].apply(caught).round(1).to_string())
    pinned = pd.DataFrame([row for problem in problems for row in pinned_suites(problem, trials)])
    print(pinned.groupby("data").mean().to_string())
    return sampled


def main(
    mnist: Path,
    fashion: Path,
    cifar100: Path,
    resnet: Path,
    trials: int = 100,
    picture: Path = Path("docs/detection.png"),
):
    """Each data set is a Keras .npz file or a folder of IDX files. RESNET is a CIFAR-10 ResNet-20 in Keras."""
    problems = [
        Problem("digits", mnist),
        Problem("cifar100", cifar100, resnet=resnet),
        Problem("rare", fashion, positive=4),
    ]
    for problem in problems:
        print(problem.name, {one: score(problem, problem.retrain(0), one) for one in ("accuracy", "recall")})
    plot(show(problems, trials), picture)


if __name__ == "__main__":
    typer.run(main)

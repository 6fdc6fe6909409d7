"""From two versions of the training data to their diff, the audit of the new rows, and the causes among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from dntest.core.arrays import Array, Labels, Mask, Outputs, Rows, batch_slices
from dntest.core.console import track
from dntest.core.seeding import hash_uniform
from dntest.evaluation.causes import changes, ranking
from dntest.evaluation.causes.audit import Opinions, audit
from dntest.evaluation.causes.diff import Diff, diff_rows, summarise
from dntest.evaluation.causes.neighbours import NEIGHBOURS, Landmarks
from dntest.evaluation.causes.records import ADDED, RELABELLED, REMOVED, AuditedBatch, Cause, Causes
from dntest.evaluation.causes.training_rows import TrainingRows
from dntest.tasks import Task
from dntest.tasks.annotations import INVENTED, WRONG_CLASS

MAX_TEST_CASES = 10_000
MAX_CASES_LISTED = 100
ROWS_AT_ONCE = 256


class Reading(NamedTuple):
    """What the baseline gives for some inputs."""

    outputs: Outputs | None
    features: Array
    """(n, k). Without a model to run, there are no outputs and k is 0."""


class TrainingSet(NamedTuple):
    table: pd.DataFrame
    """As `TrainingRows.table`."""
    targets: Labels
    read: Callable[[Rows], Reading]
    sign: Callable[[Rows], Array]


class TestSet(NamedTuple):
    """Up to `MAX_TEST_CASES` distinct labelled test cases."""

    ids: Array
    groups: Array
    targets: Labels
    features: Array
    signatures: Array
    baseline: Outputs
    tested: Outputs


class Findings(NamedTuple):
    causes: Causes
    record: TrainingRows
    """The new training data, for the next diff."""
    rows: pd.DataFrame
    """The rows behind each cause and each batch with wrong labels. `finding` is the cause's name, or `audit`."""


@dataclass(frozen=True)
class CauseSearch:
    test: TestSet
    task: Task
    """With the baseline's threshold."""
    tested_task: Task
    classes: Sequence[str]

    @cached_property
    def landmarks(self) -> Landmarks:
        return Landmarks(self.test.ids.tolist(), self.test.features, self.test.signatures)

    def record(self, data: TrainingSet) -> TrainingRows:
        """Return the record of training data that has no earlier one. Every row goes through the model."""
        rows = np.arange(len(data.table))
        return TrainingRows(data.table, signed := data.sign(rows), self._read(data, rows, signed, judges=False)[0])

    def run(self, old: TrainingRows, new: TrainingSet, namer: changes.Namer) -> Findings:
        diff, namer = diff_rows(old, new.table, new.sign), namer._replace(earlier=changes.batch_columns(old.table))
        changed, is_new = diff.changes, (diff.changes["kind"] != REMOVED).to_numpy()
        keys = np.zeros((len(new.table), NEIGHBOURS), np.uint32)
        keys[diff.old_rows >= 0] = old.neighbours[diff.old_rows[diff.old_rows >= 0]]
        # A row is read again if its label has changed, or if most of its test cases have gone.
        unplaced = np.flatnonzero((self.landmarks.find(keys) >= 0).mean(axis=1) < 0.5)
        rows = np.union1d(unplaced, changed["row"][is_new]).astype(np.intp)
        keys[rows], opinions = self._read(new, rows, diff.signatures)
        if opinions is not None:
            places = np.searchsorted(rows, changed["row"][is_new])
            opinions = Opinions(*(values[places] for values in opinions))

        found = (
            list(self._causes(diff, old, new, keys, opinions, namer)) if self.task.has_classes and len(changed) else []
        )
        audited = None if opinions is None or not is_new.any() else list(self._audit(changed[is_new], opinions, namer))
        causes = Causes(
            causes=[cause for cause, _ in found],
            training_data=summarise(diff, len(old), self.task.has_classes, namer.disclosure),
            audit=audited and [batch for batch, _ in audited],
        )
        listed = [changed.iloc[places].assign(finding=cause.name) for cause, places in found]
        listed += [
            changed.iloc[places].assign(finding="audit")
            for batch, places in audited or ()
            if batch.finding == "wrong_labels"
        ]
        return Findings(
            causes, TrainingRows(new.table, diff.signatures, keys), pd.concat([changed[:0].assign(finding=""), *listed])
        )

    def _read(
        self, data: TrainingSet, rows: Rows, signatures: Array, judges: bool = True
    ) -> tuple[Array, Opinions | None]:
        """Return the keys of the test cases that are nearest to some rows, and what the baseline makes of the rows."""
        keys, pieces = np.zeros((len(rows), NEIGHBOURS), np.uint32), []
        for part in track(batch_slices(len(rows), ROWS_AT_ONCE), "Reading training rows"):
            outputs, features = data.read(rows[part])
            nearest, distances = self.landmarks.nearest(self.landmarks.points_of(features, signatures[rows[part]]))
            keys[part, : nearest.shape[1]] = self.landmarks.keys[nearest]
            if outputs is not None and judges:
                is_labelled = data.table["label"].iloc[rows[part]].notna().to_numpy()
                targets = np.where(is_labelled, data.targets[rows[part]], self.task.predictions(outputs))
                pieces.append(self._opinions(outputs, targets, distances.mean(axis=1)))
        return keys, Opinions(*map(np.concatenate, zip(*pieces, strict=True))) if pieces else None

    def _opinions(self, outputs: Outputs, targets: Labels, distances: Array) -> Opinions:
        task, strata = self.task, self.task.target_format.strata
        # Where a case can have several errors, the baseline denies its label if it sees something else or more.
        kinds = task.count_errors(outputs, targets)
        contradicts = (
            kinds[WRONG_CLASS] + kinds[INVENTED] > 0 if WRONG_CLASS in kinds else task.errors(outputs, targets)
        )
        return Opinions(
            strata(targets), strata(task.predictions(outputs)), contradicts, task.confidence(outputs), distances
        )

    def _audit(
        self, new: pd.DataFrame, opinions: Opinions, namer: changes.Namer
    ) -> Iterator[tuple[AuditedBatch, Rows]]:
        test = self._opinions(self.test.baseline, self.test.targets, self.landmarks.usual_distances)
        # The baseline has learnt a relabelled row's old label, and knows no class that is new. So neither is audited.
        is_known = np.isin(opinions.labels, test.predictions) & new["label"].notna().to_numpy()
        if not len(rows := np.flatnonzero((new["kind"] == ADDED).to_numpy() & is_known)):
            return
        own = Opinions(*(values[rows] for values in opinions))
        for flagged in audit(own, test, list(changes.batches(new.iloc[rows]))):
            denied = flagged.rows[own.contradicts[flagged.rows]]
            denied = rows[denied[np.argsort(-own.confidence[denied], kind="stable")]]
            batch = AuditedBatch(
                name=namer.name(new.iloc[rows[flagged.rows]]),
                finding="wrong_labels" if flagged.has_wrong_labels else "new_or_hard",
                rows=len(flagged.rows),
                contradicted=len(denied) / len(flagged.rows),
                expected=flagged.expected,
                swapped=flagged.swapped and (self.classes[flagged.swapped[0]], self.classes[flagged.swapped[1]]),
                files=_files(new.iloc[denied], namer),
            )
            yield batch, denied

    def _causes(
        self,
        diff: Diff,
        old: TrainingRows,
        new: TrainingSet,
        keys: Array,
        opinions: Opinions | None,
        namer: changes.Namer,
    ) -> Iterator[tuple[Cause, Rows]]:
        changed, test, landmarks = diff.changes, self.test, self.landmarks
        kinds, rows = changed["kind"].to_numpy(), changed["row"].to_numpy()
        labels, old_labels = self._indexes(changed["label"]), self._indexes(changed["old_label"])
        is_removed = kinds == REMOVED  # Those rows come last.
        neighbours = landmarks.find(np.vstack([keys[rows[~is_removed]], old.neighbours[rows[is_removed]]]))
        read_as, odds = np.full(len(changed), -1), np.ones(len(changed))
        if opinions is not None:  # A row is the likelier to do harm, the surer the baseline is of another label.
            read_as[~is_removed] = opinions.predictions
            odds[~is_removed] = np.where(opinions.contradicts, 1 / (1.05 - opinions.confidence), 1)
        points = sum(landmarks.points[column] * (column >= 0)[:, None] for column in neighbours.T)

        scores = (
            self.task.correctness(test.baseline, test.targets),
            self.tested_task.correctness(test.tested, test.targets),
        )
        before, after = (np.nan_to_num(score) ** 2 for score in scores)
        was_right, is_right = (
            ~self.task.errors(test.baseline, test.targets),
            ~self.tested_task.errors(test.tested, test.targets),
        )
        suspects = ranking.rank(
            changes.cut(changed, labels, np.where(kinds == RELABELLED, old_labels, read_as), np.asarray(points)),
            ranking.Votes(landmarks.find(keys), self._indexes(new.table["label"])),
            ranking.Votes(neighbours, np.where(is_removed, -1, labels)),
            np.where(is_removed, labels, old_labels),
            ranking.Losses(
                test.targets,
                before,
                after,
                was_right.astype(float) - is_right,
                test.groups,
                hash_uniform(test.groups, 0, "causes") < 0.5,
            ),
            landmarks,
        )
        for change, harm, confirmed, affected in suspects:
            differs: Mask = (read_as[change.rows] != labels[change.rows]) & (read_as[change.rows] >= 0)
            places = change.rows[np.lexsort((-harm * odds[change.rows], ~differs))]
            others = np.bincount(read_as[change.rows[differs]], minlength=1)
            yield (
                Cause(
                    name=namer.name(changed.iloc[places], change.look_alike),
                    kind=kinds[places[0]],
                    confirmed=confirmed,
                    rows=len(places),
                    contradicted=float(differs.mean()) if (read_as[places] >= 0).all() else None,
                    read_as=self.classes[int(others.argmax())] if others.max() > 0.6 * others.sum() else None,
                    affected=len(affected),
                    baseline=float(was_right[affected].mean()),
                    tested=float(is_right[affected].mean()),
                    files=_files(changed.iloc[places], namer),
                    cases=test.ids[affected[was_right[affected] & ~is_right[affected]]][:MAX_CASES_LISTED].tolist(),
                ),
                places,
            )

    def _indexes(self, labels: pd.Series) -> Array:
        """Return each label's class, or -1 for no label and for a class that the tested model lacks."""
        return np.asarray(pd.Index(self.classes).get_indexer(labels.astype(object)))


def _files(rows: pd.DataFrame, namer: changes.Namer) -> list[str] | None:
    return rows["file"].dropna().tolist() if namer.names_files else None

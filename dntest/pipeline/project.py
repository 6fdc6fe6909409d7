"""A spec together with its results folder, its models and its files. Paths are relative to the current folder."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from dntest.comparison.experiment import ANCHOR, BASELINE, TESTED, model_key
from dntest.core import user_code
from dntest.core.digests import digest_value
from dntest.core.errors import DntestError, error_context, suggest
from dntest.core.records import VersionedRecord
from dntest.core.yaml import Document
from dntest.data.config import Dataset, ReadOptions
from dntest.data.formats.image_folder import is_hidden
from dntest.evaluation.promotion import Promotion, Retrains
from dntest.models.config import FEEDING_KEYS, ModelSettings
from dntest.pipeline.digests import digest_dataset, digest_files
from dntest.pipeline.earlier_models import borrowed, completed, could_run_alone, has_own_config
from dntest.pipeline.file_reads import files_read
from dntest.pipeline.revision import Revision
from dntest.spec.loading import read_document, validate
from dntest.spec.schema import Baseline, Spec
from dntest.tasks import Task

REPAIR, INDEX = "repair", "index.json"
OWNER = "owner.json"
IN_RUN = "DNTEST_IN_RUN"
"""Set in the environment of `dntest run` and of its stages."""


class Owner(VersionedRecord):
    """`owner.json`, which marks a results folder as belonging to one spec."""

    spec: str
    baseline: str | None = None
    """The baseline's path, once a model has existed there. From then on, `first_run` does not allow its absence."""
    promoted: str | None = None
    """The baseline's digest, if it was promoted. That file is then not accepted without its record."""

    @classmethod
    def of(cls, folder: Path) -> "Owner":
        """Read a folder's marker. Raises if there is none, or if the file of that name is someone else's."""
        owner = cls.read(folder / OWNER, "If dntest wrote it, restore it from Git. Otherwise choose another `output`.")
        if "version" not in owner.model_fields_set:
            raise DntestError(f"{folder / OWNER} is not dntest's. Choose another folder with `output`.")
        return owner


class Index(VersionedRecord):
    """A phase's `index.json`, which names the folder of each step's latest result."""

    results: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, path: Path) -> "Index":
        try:
            return cls.read(path)
        except DntestError:
            return cls()


def find_root(spec: Path | None = None) -> Path:
    """Return the DVC project around the current folder, else one below it that holds the spec, else that folder."""
    here = Path.cwd()
    below = [folder for folder in spec.absolute().parents if folder.resolve().is_relative_to(here)] if spec else []
    return next((folder.resolve() for folder in (here, *here.parents, *below) if (folder / ".dvc").is_dir()), here)


def from_root(path: Path, spec: Path | None = None) -> Path:
    """Convert a path from the current folder to one from the project's root. An absolute path outside it is kept."""
    relative = Path(os.path.relpath(path.parent.resolve() / path.name, find_root(spec)))
    return path if path.is_absolute() and relative.parts[:1] == ("..",) else relative


@contextmanager
def open_project(spec: Path, import_plugins: bool = False) -> Iterator["Project"]:
    """Open a spec, and change to the project's root for the duration of the block, as DVC does."""
    relative = from_root(spec, spec)
    with chdir(find_root(spec)), user_code.no_exit():
        yield Project.open(relative, import_plugins)


def spec_name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", path.stem)


@dataclass(frozen=True)
class Project:
    path: Path
    document: Document
    spec: Spec
    opened_files: set[Path] = field(default_factory=set)
    """The files that this process has read so far. It grows across steps, since user code may cache what it reads."""
    is_saved: bool = True
    """False for a spec that exists only in memory, to which no command can refer."""

    @classmethod
    def open(cls, path: Path, import_plugins: bool = False) -> "Project":
        document = read_document(path)
        with files_read() as opened_files:
            spec = validate(document, import_plugins)
        return cls(path, document, spec, opened_files)

    def reopened(self) -> "Project":
        """Return a copy without cached properties, so that the files that the spec names are looked up again."""
        return replace(self)

    @property
    def name(self) -> str:
        return spec_name(self.path)

    @property
    def quoted_path(self) -> str:
        """The spec's path, quoted for a shell, for commands that messages suggest."""
        return shlex.quote(self.path.as_posix())

    @property
    def rerun_hint(self) -> str:
        """The advice that ends a message about stale results."""
        if os.environ.get(IN_RUN):
            return "That happened during the run."
        return f"Run `dntest run {self.quoted_path}`."

    @property
    def folder(self) -> Path:
        return Path(os.path.relpath(self.spec.output or f"results/{self.name}"))

    def phase_folder(self, phase: str) -> Path:
        return self.folder / "stages" / phase

    def latest_result(self, step: str) -> Path | None:
        """Return the folder of what a step made when it last ran, or was last found in the cache."""
        indexes = ((path.parent, Index.of(path).results) for path in self.folder.glob(f"stages/*/{INDEX}"))
        return next((phase / Path(results[step]).name for phase, results in indexes if step in results), None)

    def stage_folder(self, step: str) -> Path:
        if (folder := self.latest_result(step)) is None:
            remedy = f"Run `dntest run {self.quoted_path}`, or `dvc pull`."
            raise DntestError(f"{self.folder} holds no result of the step '{step}'. {remedy}")
        return folder

    @cached_property
    def loaded(self) -> dict[str, Any]:
        """The models that this process has open, by role, and what they are fed with. A run's steps share them."""
        return {}

    def require_own_folder(self) -> None:
        remedy = f"Give {self.path} another folder with `output`."
        if (self.folder / OWNER).exists():
            owner = Owner.of(self.folder).spec
            if owner != self.path.as_posix() and Path(owner).exists():
                raise DntestError(f"{self.folder} holds the results of {owner}. {remedy}")
            rules = self.folder / ".gitignore"  # A spec that was renamed takes over its folder, if dntest made that.
            if owner != self.path.as_posix() and not (rules.exists() and b"/passed.json" in rules.read_bytes()):
                raise DntestError(f"{self.folder} holds files that dntest did not write. {remedy}")
        elif self.folder.is_file() or any(not is_hidden(entry.name) for entry in self.folder.glob("*")):
            raise DntestError(f"{self.folder} holds files that dntest did not write. {remedy}")

    @cached_property
    def revision(self) -> Revision | None:
        return Revision.named(self.spec.baseline.rev) if self.spec.baseline and self.spec.baseline.rev else None

    @cached_property
    def _baseline_path(self) -> str | None:
        """Where the baseline lies: at its `path`, or with `baseline.rev`, at that path in a checkout."""
        path = self.spec.baseline and self.spec.baseline.path
        return (self.revision.root / path).as_posix() if path and self.revision else path or None

    @cached_property
    def _spec_at_revision(self) -> Spec | None:
        """The spec that describes the baseline, if that comes from a revision and has no promotion record there."""
        return self.revision.spec(self.path) if self.revision and not self.promotion else None

    @cached_property
    def promotion(self) -> Promotion | None:
        return Promotion.of(self._baseline_path)

    @cached_property
    def training_record(self) -> Path | None:
        """The record of the baseline's training data, if it is at hand and is the one that was promoted."""
        if not (self.promotion and self._baseline_path and self.spec.searches_training_data):
            return None
        path = Promotion.training_record(self._baseline_path)
        return path if path.is_file() and digest_files([path]) == self.promotion.training_data else None

    @property
    def diffs_training_data(self) -> bool:
        """Whether something may say what the baseline was trained on."""
        baseline = self.spec.baseline
        return bool(
            baseline and self.spec.searches_training_data and (self.training_record or baseline.train or baseline.rev)
        )

    @cached_property
    def promotions(self) -> dict[str, Promotion]:
        """The promotion records of the baseline and the anchor, by role, where they have one."""
        anchor = Promotion.of(self.models[ANCHOR].path) if ANCHOR in self.models else None
        return {role: record for role, record in {BASELINE: self.promotion, ANCHOR: anchor}.items() if record}

    def has_record(self, key: str) -> bool:
        """Return whether a promotion record describes the model under this spec key. A peer has the baseline's."""
        return (ANCHOR if key == model_key(ANCHOR) else key.partition(".")[0]) in self.promotions

    def roles_that_run(self, key: str) -> list[str]:
        """Return the models on which the method under this spec key runs."""
        if self.spec.runs_on_each_model(key):
            return list(self.models)
        is_for_baseline = self.spec.attacked_model(key.removeprefix("generators.")) == BASELINE
        return [BASELINE if is_for_baseline and BASELINE in self.models else TESTED]

    def decision_rule(self, role: str) -> dict[str, Any]:
        """Return the settings that turn a model's outputs into predictions: those of its record, or else the spec's."""
        if role != TESTED and (record := self.promotions.get(role) or self.promotion):
            return record.decision_rule
        then = self._spec_at_revision if role != TESTED else None
        has_same_task = then and isinstance(then.task, Task) and then.task.method == self.spec.task.method
        return (then if then and has_same_task else self.spec).task.decision_rule()

    @cached_property
    def models(self) -> dict[str, ModelSettings]:
        """The settings of each model, by role: `tested`, `baseline`, `peer1`, `peer2` and so on, and `anchor`."""
        models, baseline = {TESTED: self.spec.model.with_defaults(self.spec.data)}, self.spec.baseline
        if baseline is None or self._awaits_promotion(baseline):
            return models
        models[BASELINE] = self._baseline(baseline)
        for number, path in enumerate(baseline.peers, start=1):
            record = Retrains.of(path)
            settings = ModelSettings.model_validate(record.model | {"path": path}) if record else models[BASELINE]
            is_stored = models[BASELINE].predictions and not settings.load and not (record and settings.pixels)
            own = {"path": path, "predictions": path if is_stored else None, "device": models[BASELINE].device}
            models[f"peer{number}"] = settings.model_copy(update=own)
        if anchor := baseline.anchor:
            promotion = Promotion.of(anchor.path)
            inherited = promotion.settings(self.spec.data) if promotion else models[BASELINE]
            inherited = inherited if promotion else borrowed(anchor, inherited, ReadOptions())
            models[ANCHOR] = completed(anchor, inherited, models[BASELINE])
        return models

    def _baseline(self, baseline: Baseline) -> ModelSettings:
        later, data, record = self.spec.model, self.spec.data, self.promotion
        written = baseline.model_copy(update={"path": self._baseline_path}).without(self.outdated_baseline_keys)
        if record:
            inherited = record.settings(data)
        elif then := self._spec_at_revision:
            inherited = then.model.with_defaults(then.data)
        else:
            runs_alone = self.loader_would_make_a_copy and has_own_config(written)
            inherited = borrowed(written, later.without({"load"}) if runs_alone else later, data)
        # Code that the spec names for the baseline is the workspace's.
        has_old_code = self.revision and (record or self._spec_at_revision) and not written.code
        return completed(written, inherited, later).with_code_from(
            self.revision.root if self.revision and has_old_code else None
        )

    @property
    def outdated_baseline_keys(self) -> list[str]:
        """The keys under `baseline` that still describe the model which the last promotion replaced."""
        outdated = self.promotion.outdated if self.promotion and self.spec.baseline else {}
        return [key for key, value in outdated.items() if self.document.get(f"baseline.{key}") == value]

    @cached_property
    def loader_would_make_a_copy(self) -> bool:
        """Whether the tested model's loader would turn a baseline that can run without one into the tested model."""
        model, baseline = self.spec.model, self.spec.baseline
        if (
            not (baseline and model.path and model.load and could_run_alone(baseline))
            or self.promotion
            or self.revision
        ):
            return False
        files = [Path(baseline.name), Path(model.path)]
        return all(map(Path.exists, files)) and digest_files(files[:1]) == digest_files(files[1:])

    def runs_as_tested(self, role: str) -> bool:
        """Return whether an earlier model has the tested model's loader, resizing, pixel scaling and threshold."""
        ours, theirs = (self.models[one].feeding | self.decision_rule(one) for one in (TESTED, role))
        return ours == (theirs | {"size": ours["size"]} if ours["transform"] else theirs)

    @property
    def inherited_model_keys(self) -> list[str]:
        """The keys that a baseline without a record inherits from `model`, and that may be wrong for it."""
        baseline, own = self.spec.baseline, self.models.get(BASELINE)
        if not (baseline and own) or self.promotion or self._spec_at_revision or has_own_config(own):
            return []
        resizing = sorted(FEEDING_KEYS - self.spec.data.model_fields_set)
        keys = (
            ("classes",) if own.predictions else ("pixels", "classes", *resizing, *["load"] * could_run_alone(baseline))
        )
        return [
            key for key in keys if getattr(self.spec.model, key) and getattr(own, key) and not getattr(baseline, key)
        ]

    @property
    def promoted_digest(self) -> str | None:
        """The digest of the baseline that was last seen with a promotion record."""
        if self.promotion:
            return self.promotion.digest
        with suppress(DntestError):
            return owner.promoted if (owner := Owner.of(self.folder)).baseline == self.known_baseline else None
        return None

    def _awaits_promotion(self, baseline: Baseline) -> bool:
        if not (baseline.first_run and baseline.path):
            return False
        return not self.revision.has(baseline.path) if self.revision else self.known_baseline is None

    @property
    def known_baseline(self) -> str | None:
        """The baseline's path if a model is or was there, going by the file, its `.dvc` file or dntest's records."""
        if self.spec.baseline is None or self.spec.baseline.rev or (path := self.spec.baseline.path) is None:
            return None
        if any(os.path.lexists(one) for one in (path, f"{path}.dvc", str(Promotion.beside(path)))):
            return path
        anchor = self.spec.anchor
        if anchor and Promotion.beside(anchor.path).exists():  # Only a baseline can have become the anchor.
            return path
        for folder in (self.folder, *(marker.parent for marker in Path().glob(f"results/*/{OWNER}"))):
            with suppress(DntestError):
                if Owner.of(folder).baseline == path:
                    return path
        return None

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """Every file of the user's that a step reads, by the spec key that names it."""
        files: dict[str, list[Path]] = {}
        for role, model in self.models.items():
            files[model_key(role)] = [Path(model.path)] if model.path else []
            files[f"{model_key(role)}.code"] = model.code_files()
        for role in self.promotions:
            files[f"{model_key(role)}.promotion"] = [Promotion.beside(str(self.models[role].path))]
        files["baseline.training"] = [self.training_record] if self.training_record else []
        files["causes.encoder"] = self.spec.causes.encoder.files if self.spec.causes.encoder else []
        if self.revision and self._spec_at_revision and BASELINE in self.models:
            files["baseline.spec"] = [self.revision.root / self.path]
        peers = self.spec.baseline.peers if self.spec.baseline and BASELINE in self.models else ()
        files["baseline.retrains"] = sorted(
            {Path(peer).with_name(Retrains.FILE) for peer in peers if Retrains.of(peer)}
        )
        if ensemble := self.spec.uncertainty.ensemble:
            files["uncertainty.ensemble.paths"] = [Path(path) for path in ensemble.paths or []]

        files["labels"] = [Path(self.spec.labels)] if self.spec.labels else []
        for key, dataset in self.datasets.items():
            with error_context(key):
                files[key] = dataset.files(self.spec.data.kind, _role(key))
        for key, method in self.spec.methods():
            with error_context(key):
                files |= {f"{key}.{setting}": paths for setting, paths in method.own_files().items()}
        for key, choice in [("task", self.spec.task), *self.spec.methods()]:
            if ":" in choice.method:
                files[f"{key}.code"] = user_code.source_files(choice.method)
        return {key: paths for key, paths in files.items() if paths}

    def for_dvc(self, files: Iterable[Path]) -> list[Path]:
        """Leave out what no DVC stage can depend on: the files of `baseline.rev`, and a record that may be absent."""
        own = (file for file in files if not (self.revision and file.is_relative_to(self.revision.root)))
        return [file for file in own if file != self.training_record]

    @cached_property
    def datasets(self) -> dict[str, Dataset]:
        """Every dataset in the spec, by the key that names it."""
        splits = {f"data.{split}": dataset for split, dataset in self.spec.data.splits.items()}
        if self.spec.baseline and self.spec.baseline.train and not self.training_record:
            splits["baseline.train"] = self.spec.baseline.train
        methods = self.spec.methods()
        return splits | {f"{key}.{name}": one for key, method in methods for name, one in method.datasets().items()}

    @property
    def undeclared_files(self) -> list[Path]:
        """The `opened_files` without the code that the spec names, since a stage imports more of that than it runs."""
        code = {path for key, paths in self.files.items() if key.endswith(".code") for path in paths}
        return sorted(self.opened_files - code)

    def digests(self, keys: Iterable[str]) -> dict[str, str]:
        keys = sorted(keys)
        self.require_files(keys)
        return {key: self._digest(key) for key in keys}

    def _digest(self, key: str) -> str:
        with error_context(key):
            if key in self.datasets:
                return digest_dataset(self.datasets[key], self.spec.data.kind, _role(key))
            return digest_files(self.files[key])

    @property
    def spec_digest(self) -> str:
        return digest_value(self.document.content)

    def require_files(self, keys: Iterable[str]) -> None:
        if "baseline" in (keys := list(keys)) and self.revision and self.spec.baseline:
            self.revision.fetch(self.spec.baseline.name)
        missing = [(key, path) for key in keys for path in self.files[key] if not path.exists()]
        if missing:
            raise DntestError("\n".join(self._describe_missing(key, path) for key, path in missing[:20]))

    def _describe_missing(self, key: str, path: Path) -> str:
        if key == "baseline" and self.known_baseline:
            return (
                f"baseline: {path} does not exist, but it did. Restore it, or run `dvc pull`. "
                "To start without a baseline again, choose another `baseline.path`, and another path for any anchor."
            )
        if key == "baseline":
            first = "Run `dvc pull`; or if there is none yet, set `baseline.first_run: true` and use `dntest promote`."
            return f"baseline: {path} does not exist. {first}"
        if key == "baseline.anchor":
            first = f"if there is none yet, `dntest anchor {self.quoted_path}` makes the baseline the anchor"
            return f"baseline.anchor: {path} does not exist. Run `dvc pull`; or {first}."
        if key == "labels":
            return f"labels: {path} does not exist. Restore it; or if nothing is labelled yet, remove the key."
        hint = suggest(path.name, sorted(entry.name for entry in path.parent.glob("*")))
        remedy = "Paths start at the project's root. If DVC makes or keeps it, run `dvc repro` or `dvc pull`."
        return f"{key}: {path} does not exist. {f'{hint} ' if hint.startswith('Did') else ''}{remedy}"


def _role(key: str) -> str:
    """Return the split as which the data set under this spec key is read."""
    return key.partition(".")[2] if key.startswith(("data.", "baseline.")) else "test"

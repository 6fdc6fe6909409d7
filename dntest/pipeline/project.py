"""A spec in its place: its results folder, its models and its files. Paths are relative to the current folder."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dntest import usercode
from dntest.data.listings import is_hidden
from dntest.errors import DntestError, about, suggest
from dntest.evaluation.verdict import Verdict
from dntest.models.settings import ModelSettings
from dntest.pipeline.digests import digest_files, digest_value
from dntest.records import Record
from dntest.spec.document import Document
from dntest.spec.loading import read_document, validate
from dntest.spec.model import Baseline, Spec

TESTED = "tested"
BASELINE = "baseline"
REPAIR = "repair"
DESCRIPTION = {"load", "pixels", "classes", "outputs", "imports", "allow_code"}
"""What a model needs beside its file."""


class Owner(Record):
    spec: str


class Promotion(Record):
    """Lies beside a promoted baseline."""

    model: dict[str, Any]
    """The `DESCRIPTION`, in the spec's words."""
    digest: str
    forced: bool
    verdict: Verdict
    earlier_peers: Sequence[str] = ()
    """The digests of the peers that were retrains of an earlier baseline."""

    @staticmethod
    def beside(baseline: str) -> Path:
        return Path(f"{baseline}.promotion.json")


def find_root() -> Path:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)


def from_root(path: Path) -> Path:
    """A path that was typed in the current folder, as the root sees it. An absolute one outside it stays so."""
    relative = Path(os.path.relpath(path.parent.resolve() / path.name, find_root()))
    return path if path.is_absolute() and relative.parts[:1] == ("..",) else relative


@contextmanager
def opened(spec: Path, import_plugins: bool = False) -> Iterator["Project"]:
    """Work in the project's root, as DVC does."""
    relative = from_root(spec)
    with chdir(find_root()):
        yield Project.open(relative, import_plugins)


def spec_name(path: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", path.stem)


@dataclass(frozen=True)
class Project:
    path: Path
    document: Document
    spec: Spec

    @classmethod
    def open(cls, path: Path, import_plugins: bool = False) -> "Project":
        document = read_document(path)
        return cls(path, document, validate(document, import_plugins))

    @property
    def name(self) -> str:
        return spec_name(self.path)

    @property
    def typed(self) -> str:
        """The spec's path, for a command that a message suggests."""
        return shlex.quote(self.path.as_posix())

    @property
    def folder(self) -> Path:
        return Path(os.path.relpath(self.spec.output or f"results/{self.name}"))

    def stage_folder(self, step: str) -> Path:
        """The repaired models are for the user to take. All else is internal."""
        return self.folder / step if step == REPAIR else self.folder / "stages" / step

    @cached_property
    def loaded(self) -> dict[str, Any]:
        """The models that this process has open, by role. The steps of one run share them."""
        return {}

    def require_own_folder(self) -> None:
        marker = self.folder / "owner.json"
        remedy = f"Give {self.path} another folder with `output`."
        if marker.exists():
            owner = Owner.read(marker, "Delete it.").spec
            if owner != self.path.as_posix() and Path(owner).exists():
                raise DntestError(f"{self.folder} holds the results of {owner}. {remedy}")
        elif self.folder.is_file() or any(not is_hidden(entry.name) for entry in self.folder.glob("*")):
            raise DntestError(f"{self.folder} holds files that dntest did not write. {remedy}")

    @cached_property
    def promotion(self) -> Promotion | None:
        baseline = self.spec.baseline
        if baseline is None or baseline.path is None or not Promotion.beside(baseline.path).exists():
            return None
        return Promotion.read(Promotion.beside(baseline.path), "Restore it from Git.")

    @cached_property
    def models(self) -> dict[str, ModelSettings]:
        """By role: `tested`, `baseline`, and `peer1` onwards."""
        models = {TESTED: self.spec.model}
        baseline = self.spec.baseline
        if baseline is None or self._awaits_promotion(baseline):
            return models
        inherited = ModelSettings.model_validate(self.promotion.model) if self.promotion else self.spec.model
        written = {key: getattr(baseline, key) for key in baseline.model_fields_set & DESCRIPTION}
        written["pixels"] = baseline.pixels or inherited.pixels
        models[BASELINE] = inherited.model_copy(update={**written, "path": baseline.path})
        for number, path in enumerate(baseline.peers, start=1):
            models[f"peer{number}"] = models[BASELINE].model_copy(update={"path": path})
        return models

    def has_earlier_peers(self, inputs: Mapping[str, str]) -> bool:
        """Whether, by these digests, a peer is a retrain of a baseline before this one."""
        peers = {digest for key, digest in inputs.items() if key.startswith("baseline.peers.")}
        return bool(self.promotion and peers.intersection(self.promotion.earlier_peers))

    def _awaits_promotion(self, baseline: Baseline) -> bool:
        # A record without its model is a clone that has not pulled, and no first run.
        missing = baseline.path is not None and not Path(baseline.path).exists()
        return baseline.first_run and missing and self.promotion is None

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """Every file of the user's that a step reads, by the spec key that names it."""
        files: dict[str, list[Path]] = {}
        for role, model in self.models.items():
            files[model_key(role)] = [Path(model.path)] if model.path else []
            files[f"{model_key(role)}.code"] = model.code_files()
        if self.promotion and self.spec.baseline and self.spec.baseline.path:
            files["baseline.promotion"] = [Promotion.beside(self.spec.baseline.path)]
        if ensemble := self.spec.uncertainty.ensemble:
            files["uncertainty.ensemble.paths"] = [Path(path) for path in ensemble.paths or []]

        files["labels"] = [Path(self.spec.labels)] if self.spec.labels else []
        for split, dataset in self.spec.data.splits.items():
            with about(f"data.{split}"):
                files[f"data.{split}"] = dataset.files(self.spec.data.kind)
        for key, method in self.spec.methods():
            with about(key):
                own = {setting: dataset.files(self.spec.data.kind) for setting, dataset in method.datasets().items()}
                files |= {f"{key}.{setting}": paths for setting, paths in {**own, **method.own_files()}.items()}
        for key, choice in [("task", self.spec.task), *self.spec.methods()]:
            if ":" in choice.method:
                files[f"{key}.code"] = usercode.source_files(choice.method)
        return {key: paths for key, paths in files.items() if paths}

    def digests(self, keys: Iterable[str]) -> dict[str, str]:
        keys = sorted(keys)
        self.require_files(keys)
        return {key: digest_files(self.files[key]) for key in keys}

    @property
    def spec_digest(self) -> str:
        return digest_value(self.document.content)

    def require_files(self, keys: Iterable[str]) -> None:
        missing = [(key, path) for key in keys for path in self.files[key] if not path.exists()]
        if missing:
            raise DntestError("\n".join(_describe_missing(key, path, self.promotion) for key, path in missing[:20]))


def model_key(role: str) -> str:
    """The spec key of the model in this role."""
    return {TESTED: "model", BASELINE: "baseline"}.get(role) or f"baseline.peers.{role.removeprefix('peer')}"


def _describe_missing(key: str, path: Path, promotion: Promotion | None) -> str:
    if key == "baseline":
        first = "Run `dvc pull`; or if there is none yet, set `baseline.first_run: true` and use `dntest promote`."
        return f"baseline: {path} does not exist. {'Run `dvc pull`.' if promotion else first}"
    if key == "labels":
        return f"labels: {path} does not exist. Restore it; or if nothing is labelled yet, remove the key."
    hint = suggest(path.name, sorted(entry.name for entry in path.parent.glob("*")))
    remedy = "Paths start at the project's root. If DVC makes or keeps it, run `dvc repro` or `dvc pull`."
    return f"{key}: {path} does not exist. {f'{hint} ' if hint.startswith('Did') else ''}{remedy}"

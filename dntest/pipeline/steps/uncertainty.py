"""Uncertainty sources: ensembles, Flipout, MC dropout, test-time augmentation and the baseline's predictions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dntest.comparison.experiment import BASELINE, TESTED
from dntest.comparison.loaded_model import load_model
from dntest.core.arrays import Inputs, Outputs
from dntest.core.errors import error_context
from dntest.core.seeding import derive_seed, rng_for
from dntest.data.images import ImageModality, shift_images
from dntest.data.info import DatasetInfo
from dntest.models.config import BaselineMember, Dropout, Ensemble, Flipout, ModelSettings, Shifts
from dntest.models.model import Model
from dntest.models.training import train
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import Project
from dntest.tasks import Task

Member = Callable[[Inputs], Outputs]


def check_uncertainty_sources(project: Project, model: Model, info: DatasetInfo, probe: Inputs) -> None:
    for name, source in project.spec.uncertainty_sources.items():
        with error_context(f"uncertainty.{name}"):
            if isinstance(source, Ensemble) and source.paths:
                for settings in _given_members(project, source.paths):
                    with error_context(settings.name):
                        load_model(settings, info, probe, project.spec.task)
            elif source.needs:
                model.require([source.needs])


def fit_ensemble(project: Project, folder: Path) -> None:
    settings = project.spec.uncertainty.ensemble
    assert settings is not None
    list(map_jobs(Artifacts(project), _fit_member, [(settings, i + 1, folder) for i in range(settings.members)]))


def _fit_member(artifacts: Artifacts, settings: Ensemble, number: int, folder: Path) -> Iterator[None]:
    """Train the same architecture from another random start, as Lakshminarayanan et al. (2017) do."""
    spec, data = artifacts.spec, artifacts.labelled_training_data()
    key = (spec.seed, "uncertainty.ensemble", number)
    member, rng = artifacts.model(probe="train").copy(derive_seed(*key)), rng_for(*key)
    member.network.reset(rng)
    train(
        member, data, artifacts.task().loss_gradient, settings, rng, f"Training member {number} of {settings.members}"
    )
    np.savez(_member_file(folder, number), *member.network.get_weights())
    yield None


def fit_flipout(project: Project, folder: Path) -> None:
    spec, settings, artifacts = project.spec, project.spec.uncertainty.flipout, Artifacts(project)
    assert settings is not None
    data, key = artifacts.labelled_training_data(), (spec.seed, "uncertainty.flipout")
    model = artifacts.model(probe="train").copy(derive_seed(*key))
    posterior = model.network.flipout(settings.scale, derive_seed(*key), settings.learning_rate, len(data))
    train(model, data, artifacts.task().loss_gradient, settings, rng_for(*key), "Training with Flipout", posterior.step)
    for number in range(1, settings.samples + 1):
        np.savez(_member_file(folder, number), *posterior.sample(rng_for(*key, number)))


def load_members(artifacts: Artifacts, name: str) -> list[Member]:
    project, source = artifacts.project, artifacts.spec.uncertainty_sources[name]
    if isinstance(source, BaselineMember):
        return [artifacts.model(BASELINE if BASELINE in project.models else TESTED).predict]
    if isinstance(source, Dropout):
        seeds = (derive_seed(project.spec.seed, "uncertainty.dropout", number) for number in range(source.samples))
        return [partial(artifacts.model().thinned, seed=seed) for seed in seeds]
    if isinstance(source, Shifts) and isinstance(form := artifacts.info.form, ImageModality):
        return [
            partial(_predict_shifted, artifacts.model(), artifacts.task(), one) for one in form.offsets(source.amount)
        ]
    if isinstance(source, Shifts):
        perturbations = artifacts.info.form.nudges(source.amount)
        return [partial(_predict_perturbed, artifacts.model(), perturb) for perturb in perturbations]
    assert isinstance(source, Ensemble | Flipout)
    return [model.predict for model in _trained_members(artifacts, f"uncertainty.{name}", source)]


def other_models(artifacts: Artifacts, used: Sequence[str], role: str) -> list[Model]:
    """Return the models that a generator compares with. For the baseline and its peers, the tested model stands in."""
    if "uncertainty.baseline" in used and BASELINE in artifacts.project.models:
        return [artifacts.model(BASELINE if role == TESTED else TESTED)]
    ensemble = artifacts.spec.uncertainty.ensemble
    if ensemble and "uncertainty.ensemble" in used:
        return _trained_members(artifacts, "uncertainty.ensemble", ensemble)
    return []


def _predict_shifted(model: Model, task: Task, offset: tuple[int, int], inputs: Inputs) -> Outputs:
    """Return the outputs on shifted images, with whatever has a position in them shifted back."""
    outputs = model.predict(shift_images(inputs, offset))
    return task.output_format.shift(outputs, -offset[0] / inputs.shape[1], -offset[1] / inputs.shape[2])


def _predict_perturbed(model: Model, perturb: Callable[[Inputs], Inputs], inputs: Inputs) -> Outputs:
    return model.predict(perturb(inputs))


def _trained_members(artifacts: Artifacts, key: str, source: Ensemble | Flipout) -> list[Model]:
    project = artifacts.project
    if isinstance(source, Ensemble) and source.paths:
        return [artifacts.fresh_model(settings, key) for settings in _given_members(project, source.paths)]

    count = source.members if isinstance(source, Ensemble) else source.samples
    members = [artifacts.fresh_model(project.spec.model, "model") for _ in range(count)]
    for number, member in enumerate(members, start=1):
        with np.load(_member_file(project.stage_folder(graph.fit_step(project, key)), number)) as stored:
            member.network.set_weights(list(stored.values()))
    return members


def _given_members(project: Project, paths: list[str]) -> list[ModelSettings]:
    return [project.spec.model.model_copy(update={"path": path}) for path in paths]


def _member_file(folder: Path, number: int) -> Path:
    return folder / f"member-{number}.npz"

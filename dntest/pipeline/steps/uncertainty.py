"""Committees give other opinions on a case: other models, or the tested one made to waver."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from dntest.core.arrays import Inputs, Outputs
from dntest.core.errors import error_context
from dntest.core.seeding import derive_seed, rng_for
from dntest.data.info import DatasetInfo
from dntest.models.config import BaselineMember, Dropout, Ensemble, Flipout, ModelSettings, Shifts
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.pipeline import graph
from dntest.pipeline.artifacts import Artifacts, as_model
from dntest.pipeline.executor import map_jobs
from dntest.pipeline.project import BASELINE, TESTED, Project

Member = Callable[[Inputs], Outputs]


def check_uncertainty_sources(project: Project, model: Model, info: DatasetInfo, probe: Inputs) -> None:
    for name, committee in project.spec.committees.items():
        with error_context(f"uncertainty.{name}"):
            if isinstance(committee, Dropout):
                model.thinned(probe, seed=0)
            if not isinstance(committee, Ensemble | Flipout):
                continue
            if isinstance(committee, Ensemble) and committee.paths:
                for settings in _given_members(project, committee.paths):
                    with error_context(settings.name):
                        as_model(open_backend(settings), settings, info, probe)
                continue
            model.require(["layers"])

            from dntest.models.tensorflow import flipout, training

            training.require_copies(model)
            if not isinstance(committee, Ensemble):
                flipout.convertible_layers(model)


def fit_ensemble(project: Project, folder: Path) -> None:
    settings = project.spec.uncertainty.ensemble
    assert settings is not None
    list(map_jobs(Artifacts(project), _fit_member, [(settings, at + 1, folder) for at in range(settings.members)]))


def _fit_member(artifacts: Artifacts, settings: Ensemble, number: int, folder: Path) -> Iterator[None]:
    """Lakshminarayanan et al. (2017): the same architecture, trained from a different start."""
    from dntest.models.tensorflow import training

    spec, data = artifacts.spec, artifacts.labelled_training_data()
    key = (spec.seed, "uncertainty.ensemble", number)
    training.seed_layers(derive_seed(*key))
    member, random = artifacts.fresh_model(spec.model, "model", probe="train"), rng_for(*key)
    training.reinitialise(member, random)
    description = f"Training member {number} of {settings.members}"
    training.train(member, data, spec.task.loss_gradient, settings, random, description)
    training.save_weights(member, _member_file(folder, number))
    yield None


def fit_flipout(project: Project, folder: Path) -> None:
    from dntest.models.tensorflow import flipout, training

    settings, artifacts = project.spec.uncertainty.flipout, Artifacts(project)
    assert settings is not None
    data, key = artifacts.labelled_training_data(), (project.spec.seed, "uncertainty.flipout")
    training.seed_layers(derive_seed(*key))
    model = artifacts.fresh_model(project.spec.model, "model", probe="train")
    twin = flipout.Twin(model, settings.scale, derive_seed(*key))
    with twin.flipping():
        training.train(
            model,
            data,
            project.spec.task.loss_gradient,
            settings,
            rng_for(*key),
            "Training the Flipout twin",
            extra_variables=twin.variables,
            penalty=lambda: twin.divergence() / len(data),
        )
    for number in range(1, settings.samples + 1):
        with twin.drawn(rng_for(*key, number)):
            training.save_weights(model, _member_file(folder, number))


def load_members(artifacts: Artifacts, name: str) -> list[Member]:
    project, committee = artifacts.project, artifacts.spec.committees[name]
    if isinstance(committee, BaselineMember):
        return [artifacts.model(BASELINE if BASELINE in project.models else TESTED).predict]
    if isinstance(committee, Dropout):
        seeds = (derive_seed(project.spec.seed, "uncertainty.dropout", number) for number in range(committee.samples))
        return [partial(artifacts.model().thinned, seed=seed) for seed in seeds]
    if isinstance(committee, Shifts):
        return [partial(_nudged, artifacts.model(), nudge) for nudge in artifacts.info.form.nudges(committee.amount)]
    return [model.predict for model in _trained_members(artifacts, f"uncertainty.{name}", committee)]


def other_models(artifacts: Artifacts, used: Sequence[str], role: str) -> list[Model]:
    """Those that a generator searches against. For the baseline and its peers, the tested model is the other one."""
    if "uncertainty.baseline" in used and BASELINE in artifacts.project.models:
        return [artifacts.model(BASELINE if role == TESTED else TESTED)]
    ensemble = artifacts.spec.uncertainty.ensemble
    if ensemble and "uncertainty.ensemble" in used:
        return _trained_members(artifacts, "uncertainty.ensemble", ensemble)
    return []


def _nudged(model: Model, nudge: Callable[[Inputs], Inputs], inputs: Inputs) -> Outputs:
    return model.predict(nudge(inputs))


def _trained_members(artifacts: Artifacts, key: str, committee: Ensemble | Flipout) -> list[Model]:
    project = artifacts.project
    if isinstance(committee, Ensemble) and committee.paths:
        return [artifacts.fresh_model(settings, key) for settings in _given_members(project, committee.paths)]

    from dntest.models.tensorflow.training import load_weights

    count = committee.members if isinstance(committee, Ensemble) else committee.samples
    members = [artifacts.fresh_model(project.spec.model, "model") for _ in range(count)]
    for number, member in enumerate(members, start=1):
        load_weights(member, _member_file(project.stage_folder(graph.fit_step(project, key)), number))
    return members


def _given_members(project: Project, paths: list[str]) -> list[ModelSettings]:
    return [project.spec.model.model_copy(update={"path": path}) for path in paths]


def _member_file(folder: Path, number: int) -> Path:
    return folder / f"member-{number}.npz"

"""Committees give other opinions on a case: other models, or the tested one made to waver."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from dntest.arrays import Inputs, Outputs
from dntest.data.layout import Layout
from dntest.errors import about
from dntest.models.interface import Model
from dntest.models.loading import open_network
from dntest.models.settings import BaselineOpinion, Dropout, Ensemble, Flipout, ModelSettings, Shifts
from dntest.pipeline import graph
from dntest.pipeline.project import BASELINE, TESTED, Project
from dntest.pipeline.spreading import spread
from dntest.pipeline.workspace import Workspace, as_model
from dntest.randomness import seed_of, stream

Member = Callable[[Inputs], Outputs]


def require_committees(project: Project, model: Model, layout: Layout, probe: Inputs) -> None:
    for name, committee in project.spec.committees.items():
        with about(f"uncertainty.{name}"):
            if isinstance(committee, Dropout):
                model.thinned(probe, seed=0)
            if not isinstance(committee, Ensemble | Flipout):
                continue
            if isinstance(committee, Ensemble) and committee.paths:
                for settings in _given_members(project, committee.paths):
                    with about(settings.name):
                        as_model(open_network(settings), settings, layout, probe)
                continue
            model.require(["layers"])

            from dntest.models import flipout, training

            training.require_copies(model)
            if not isinstance(committee, Ensemble):
                flipout.convertible_layers(model)


def fit_ensemble(project: Project, folder: Path) -> None:
    settings = project.spec.uncertainty.ensemble
    assert settings is not None
    list(spread(Workspace(project), _fit_member, [(settings, at + 1, folder) for at in range(settings.members)]))


def _fit_member(workspace: Workspace, settings: Ensemble, number: int, folder: Path) -> Iterator[None]:
    """Lakshminarayanan et al. (2017): the same architecture, trained from a different start."""
    from dntest.models import training

    spec, data = workspace.spec, workspace.labelled_training_data()
    key = (spec.seed, "uncertainty.ensemble", number)
    training.seed_layers(seed_of(*key))
    member, random = workspace.fresh_model(spec.model, "model", probe="train"), stream(*key)
    training.reinitialise(member, random)
    description = f"Training member {number} of {settings.members}"
    training.train(member, data, spec.task.loss_gradient, settings, random, description)
    training.save_weights(member, _member_file(folder, number))
    yield None


def fit_flipout(project: Project, folder: Path) -> None:
    from dntest.models import flipout, training

    settings, workspace = project.spec.uncertainty.flipout, Workspace(project)
    assert settings is not None
    data, key = workspace.labelled_training_data(), (project.spec.seed, "uncertainty.flipout")
    training.seed_layers(seed_of(*key))
    model = workspace.fresh_model(project.spec.model, "model", probe="train")
    twin = flipout.Twin(model, settings.scale, seed_of(*key))
    with twin.flipping():
        training.train(
            model,
            data,
            project.spec.task.loss_gradient,
            settings,
            stream(*key),
            "Training the Flipout twin",
            extra_variables=twin.variables,
            penalty=lambda: twin.divergence() / len(data),
        )
    for number in range(1, settings.samples + 1):
        with twin.drawn(stream(*key, number)):
            training.save_weights(model, _member_file(folder, number))


def load_members(workspace: Workspace, name: str) -> list[Member]:
    project, committee = workspace.project, workspace.spec.committees[name]
    if isinstance(committee, BaselineOpinion):
        return [workspace.model(BASELINE if BASELINE in project.models else TESTED).predict]
    if isinstance(committee, Dropout):
        seeds = (seed_of(project.spec.seed, "uncertainty.dropout", number) for number in range(committee.samples))
        return [partial(workspace.model().thinned, seed=seed) for seed in seeds]
    if isinstance(committee, Shifts):
        return [partial(_nudged, workspace.model(), nudge) for nudge in workspace.layout.form.nudges(committee.amount)]
    return [model.predict for model in _trained_members(workspace, f"uncertainty.{name}", committee)]


def other_models(workspace: Workspace, used: Sequence[str], role: str) -> list[Model]:
    """Those that a generator searches against. For the baseline and its peers, the tested model is the other one."""
    if "uncertainty.baseline" in used and BASELINE in workspace.project.models:
        return [workspace.model(BASELINE if role == TESTED else TESTED)]
    ensemble = workspace.spec.uncertainty.ensemble
    if ensemble and "uncertainty.ensemble" in used:
        return _trained_members(workspace, "uncertainty.ensemble", ensemble)
    return []


def _nudged(model: Model, nudge: Callable[[Inputs], Inputs], inputs: Inputs) -> Outputs:
    return model.predict(nudge(inputs))


def _trained_members(workspace: Workspace, key: str, committee: Ensemble | Flipout) -> list[Model]:
    project = workspace.project
    if isinstance(committee, Ensemble) and committee.paths:
        return [workspace.fresh_model(settings, key) for settings in _given_members(project, committee.paths)]

    from dntest.models.training import load_weights

    count = committee.members if isinstance(committee, Ensemble) else committee.samples
    members = [workspace.fresh_model(project.spec.model, "model") for _ in range(count)]
    for number, member in enumerate(members, start=1):
        load_weights(member, _member_file(project.stage_folder(graph.fit_step(project, key)), number))
    return members


def _given_members(project: Project, paths: list[str]) -> list[ModelSettings]:
    return [project.spec.model.model_copy(update={"path": path}) for path in paths]


def _member_file(folder: Path, number: int) -> Path:
    return folder / f"member-{number}.npz"

"""The `init` command."""

import re
import shlex
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dntest.core import user_code
from dntest.core.console import echo, log, one_line
from dntest.core.errors import format_list

if TYPE_CHECKING:
    from dntest.spec.schema import Spec
    from dntest.workflows.init.inspect import Inspection

app = typer.Typer()


@app.command()
def init(
    model: Annotated[
        Path, typer.Option(help="A model's file or folder, a file of its predictions, or module:function.")
    ],
    test: Annotated[Path, typer.Option(help="The test data: arrays, folders, a CSV, COCO JSON or a YOLO YAML.")],
    train: Annotated[Path | None, typer.Option(help="The training data.")] = None,
    spec: Annotated[Path | None, typer.Option(help="The file to write. By default specs/MODEL.yaml.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A key of `task`, `model` or `data`, such as data.range=0-255."
        ),
    ] = None,
) -> None:
    """Look at a model and its data, write a first spec, and add its gate to dvc.yaml."""
    from dntest.comparison.first_gates import rare_classes
    from dntest.core.git import has_dvc
    from dntest.pipeline.dvc import root_stage, stages
    from dntest.pipeline.project import find_root, from_root, spec_name
    from dntest.workflows.init.template import with_settings, write_first_spec

    is_function = re.fullmatch(user_code.REFERENCE, str(model)) and not model.exists()
    data = {split: from_root(path).as_posix() for split, path in (("train", train), ("test", test)) if path}
    described = {"load": str(model)} if is_function else {"path": from_root(model).as_posix()}
    sections = with_settings({"task": {}, "model": described, "data": data}, settings or [])
    path = from_root(spec) if spec else Path("specs", f"{spec_name(model)}.yaml")
    typed = shlex.quote(str(spec or Path(*[".."] * len(from_root(Path()).parts), path)))

    with chdir(find_root()), user_code.no_exit():
        log("Reading the data, and loading the model.", "dim")
        project, inspection = write_first_spec(path, sections)
        positive, clean = getattr(project.spec.task, "positive", None), project.spec.gates.get("clean")
        subjects = {"clean": clean.metric if clean else project.spec.task.main_metric}
        _show(inspection)
        if inspection.info.classes and rare_classes(inspection.test.labels, len(inspection.info.classes)):
            subjects["clean_recall"] = f"the recall of class {positive}" if positive else "the mean recall over classes"
        if columns := inspection.shown_columns:
            shown, private = ([name for name in columns if columns[name] == wanted] for wanted in (True, False))
            echo(one_line(f"{'metadata':<10} reports may show {format_list(shown, limit=30) or 'no column'}"))
            if private:
                echo(
                    one_line(f"{'private':<10} {format_list(private, limit=30)}: kept out of reports. See `data.show`")
                )
        for sentence in _what_the_gates_catch(project.spec, subjects):
            echo(sentence)
        echo(f"\nWrote {path}.")
        if not has_dvc():
            echo(f"Next: `dntest run {typed}`. For a pipeline: `dvc init`, then `dntest sync {typed} --attach`.")
            return
        stages.sync(project)
        root_stage.attach(project)
        echo(f"Added the gate '{root_stage.stage_name(project)}' to dvc.yaml. Next: `dvc repro`.")


def _what_the_gates_catch(spec: "Spec", subjects: dict[str, str]) -> Iterator[str]:
    for name, subject in subjects.items() if spec.baseline else ():
        if (gate := spec.gates.get(name)) and gate.max_drop is not None:
            points = f"{100 * gate.max_drop:.3g} point{'' if gate.max_drop == 0.01 else 's'}"
            change = (
                f"a drop of {points}"
                if spec.metrics("test")[gate.metric].is_fraction
                else f"a rise of {gate.max_drop:g}"
            )
            yield (
                f"\nThis test set catches {change} or more in {subject}: at least 95 times in 100, such a "
                "retrain does not ship, unless a new seed is measured to cost as much. A smaller one may be missed."
            )
        else:
            yield (
                f"\nwarning: this test set has too few independent cases to catch any drop in {subject}, so the spec "
                "has no `max_drop` for that. Add test cases."
            )


def _show(inspection: "Inspection") -> None:
    from dntest.cli.terminal import show_table
    from dntest.comparison.first_gates import groups_of
    from dntest.evaluation.pairs import default_claim
    from dntest.reports.tables import Table, column_title

    groups = groups_of(inspection.test)
    are_few = bool(inspection.spec.data.group_by) and default_claim(groups) == "these_groups"
    trials, classes, task = inspection.found.trials, inspection.info.class_names, inspection.task
    if len(trials) > 1:
        rows = [
            {"Scaling": trial.name, column_title(task.main_metric): f"{trial.score:.1%}"}
            if trial.losses is None
            else {"Scaling": trial.name, "Accuracy": f"{trial.accuracy:.1%}", "Loss": f"{trial.loss:.3f}"}
            for trial in trials
        ]
        show_table(Table(f"Pixel scalings, on {len(trials[0].right):,} test inputs", rows))
        echo("")
    lines = {
        "task": task.method,
        **_of_images(inspection),
        **({"classes": f"{len(classes)}: {format_list(classes)}"} if classes else {}),
        "groups": f"{len(set(groups)):,} independent ones" + ", so the gates are about more cases from these" * are_few,
        **(_of_classifier(inspection) if inspection.info.classes else _of_metrics(inspection)),
    }
    for value in inspection.found.task.get("ignore", ()):
        lines["ignored"] = (
            f"the mask value {value}, which is no class of the model's. If it is a real class, the model lacks it"
        )
    for name, value in lines.items():
        echo(f"{name:<10} {value}")


def _of_images(inspection: "Inspection") -> dict[str, str]:
    from dntest.data.images import ImageModality
    from dntest.workflows.init.trials import plausible

    if not (inspection.model and isinstance(form := inspection.info.form, ImageModality)):
        return {}
    chosen, *runners_up = plausible(inspection.found.trials)
    as_good = f" (about as good: {format_list([trial.name for trial in runners_up])})" if runners_up else ""
    return {
        "input": form.description,
        "scaling": chosen.name + as_good,
        "CAM layer": inspection.cam_layer or "none with gradients, so the spec explains by occlusion",
    }


def _of_classifier(inspection: "Inspection") -> dict[str, str]:
    import numpy as np

    from dntest.comparison.first_gates import are_right

    classes, right = inspection.info.class_names, are_right(inspection.task, inspection.suites["test"])
    counts = np.bincount(inspection.test.labels, minlength=len(classes))
    rarest_first, absent = counts.argsort(kind="stable"), int((counts == 0).sum())
    return {
        **({"output": model.head or str(model.reader.kind)} if (model := inspection.model) else {}),
        "test data": format_list([f"{counts[index]:,} of class {classes[index]}" for index in rarest_first[absent:]])
        + (f"; {absent:,} classes have none, which the spec allows" if absent else ""),
        "accuracy": f"{right.mean():.2%} on {len(right):,} test inputs; always guessing class "
        f"{classes[counts.argmax()]} scores {counts.max() / counts.sum():.2%}",
    }


def _of_metrics(inspection: "Inspection") -> dict[str, str]:
    from dntest.comparison.first_gates import Sizings

    sizings = Sizings(inspection.task, inspection.suites["test"], is_test_data=True)
    values = {name: sizings.of(name).value for name in sizings.metrics}
    return {
        "test data": f"{len(inspection.test):,} labelled inputs",
        "metrics": ", ".join(
            f"{name} {value:{'.1%' if sizings.metrics[name].is_fraction else '.4g'}}"
            for name, value in values.items()
            if value is not None
        ),
    }

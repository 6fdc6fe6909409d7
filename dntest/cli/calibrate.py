"""The command `calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dntest.cli.arguments import SpecPath
from dntest.core.config import MAX_MODELS
from dntest.core.console import echo
from dntest.core.errors import DntestError

if TYPE_CHECKING:
    from dntest.comparison.calibration import GateCalibration

app = typer.Typer()

COMMAND = "The training command, with {seed} and {output}. By default, the DVC stage that makes the model."
SAME_RECIPE = "Go on although the training's code or parameters changed since the promotion."
NEEDS = "A file or folder that the training reads, which Git ignores and no stage lists. May be repeated."


@app.command()
def calibrate(
    spec: SpecPath,
    seeds: Annotated[int, typer.Option(min=3, max=MAX_MODELS, help="How many times to retrain.")] = 4,
    param: Annotated[str | None, typer.Option(help="The stage's seed, such as train.seed. By default found.")] = None,
    command: Annotated[str | None, typer.Option(help=COMMAND)] = None,
    needs: Annotated[list[Path] | None, typer.Option(exists=True, help=NEEDS)] = None,
    same_recipe: Annotated[bool, typer.Option("--same-recipe", help=SAME_RECIPE)] = False,
    keep_peers: Annotated[bool, typer.Option("--keep-peers", help="Train nothing: use `baseline.peers`.")] = False,
    keep_limits: Annotated[bool, typer.Option("--keep-limits", help="Show the limits, and do not write them.")] = False,
) -> None:
    """Retrain with other seeds, to measure what a new seed does. Propose limits as an edit of the spec."""
    from dntest.cli.terminal import show_table
    from dntest.pipeline.enforcement import open_for_change
    from dntest.pipeline.project import from_root
    from dntest.reports.tables import Table
    from dntest.workflows.calibrate import peers
    from dntest.workflows.calibrate.recipe_changes import require_baselines_recipe
    from dntest.workflows.calibrate.retraining import Retraining

    if sum(map(bool, (param, command, keep_peers))) > 1:
        raise DntestError("give only one of --param, --command and --keep-peers.")
    needed = [from_root(path, spec) for path in needs or ()]
    with open_for_change(spec, import_plugins=True) as project:
        peers.require_comparison(project)
        if not keep_peers:
            retraining = (
                Retraining.by_stages(project, param, needed)
                if command is None
                else Retraining.by_command(project, command, needed)
            )
            if not same_recipe:
                require_baselines_recipe(project, retraining)
            project = peers.renew_peers(project, retraining, seeds)
        gates = peers.measure(project)
        show_table(Table("What a new seed does", [_row(gate) for gate in gates]))
        echo("\nSeed: the standard deviation of the drop between two seeds. Class: the one with the median value.")
        echo("Caught: a drop that stops a retrain. A smaller one may pass as an unlucky seed, even if over its limit.")
        if any(gate.is_noisy for gate in gates):
            echo("\nThis recipe is noisy. A learning rate that decays to zero usually lets smaller drops be caught.")
        if (is_edited := any(gate.proposed for gate in gates)) and not keep_limits:
            peers.write_limits(project, gates)
        written = ["the peers"] * (not keep_peers) + ["the proposed limits"] * (is_edited and not keep_limits)
        if written:
            echo(f"\nWrote {' and '.join(written)} into {project.path}.")
            echo(f"Next: review that with `dntest diff HEAD`, and then `dntest run {project.quoted_path}`.")


def _row(found: "GateCalibration") -> dict[str, str]:
    from dntest.evaluation.verdict_records import format_difference, format_value
    from dntest.reports.tables import NOTHING

    def size(drop: float | None) -> str:
        return NOTHING if drop is None else format_difference(drop, found.is_fraction)

    changes = (
        f"{key} {format_value(found.gate.limits[key])} to {format_value(new)}" for key, new in found.proposed.items()
    )
    return {
        "Gate": found.name,
        "Metric": found.gate.subject,
        "Seed": size(found.deviation),
        "Seed, in a class": size(found.class_deviation),
        "Caught": size(found.caught),
        "Caught, in a class": size(found.class_caught),
        "Proposed": ", ".join(changes) or NOTHING,
    }

"""Tell DVC whether the baseline has changed. Promoting the tested model counts only once something else changes."""

import json
from pathlib import Path

from dntest import __version__
from dntest.pipeline.graph import BASELINE_DIGESTS, BASELINE_FILES
from dntest.pipeline.project import Project
from dntest.pipeline.provenance import Digests, changed_inputs, replaced_by_promotion


def promotion(project: Project, folder: Path) -> None:
    """Write the digests of the baseline's files. For DVC, other stages depend on these, and not on the files."""
    current = Digests(project)
    digests = {key: current[key] for key in BASELINE_FILES if key in project.files}
    if (record := project.promotion) and record.verdict.dntest == __version__ and current["model"] == record.digest:
        tested = record.verdict.inputs
        changed = changed_inputs(project, tested, current) - replaced_by_promotion(project, tested, current)
        if "baseline" in tested and not changed:
            digests = {key: tested[key] for key in BASELINE_FILES if key in tested}
    (folder / BASELINE_DIGESTS).write_text(json.dumps(digests, indent=2) + "\n")

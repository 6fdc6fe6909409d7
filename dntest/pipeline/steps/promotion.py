"""Tell DVC whether the baseline has changed. Promoting the tested model counts only once something else changes."""

import json
from contextlib import suppress
from pathlib import Path

from dntest.core.errors import DntestError
from dntest.pipeline.gate import current_results
from dntest.pipeline.graph import BASELINE_DIGESTS, BASELINE_FILES
from dntest.pipeline.project import Project
from dntest.pipeline.provenance import Digests


def promotion(project: Project, folder: Path) -> None:
    """Write the digests of the baseline's files. For DVC, other stages depend on these, and not on the files.

    While the results are still those that admitted the model, the digests are those of the baseline before it.
    """
    current = Digests(project)
    digests = {key: current[key] for key in BASELINE_FILES if key in project.files}
    with suppress(DntestError):
        if (results := current_results(project)).is_promoted and "baseline" in (tested := results.verdict.inputs):
            digests = {key: tested[key] for key in BASELINE_FILES if key in tested}
    (folder / BASELINE_DIGESTS).write_text(json.dumps(digests, indent=2) + "\n")

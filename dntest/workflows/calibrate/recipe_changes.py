"""Find out from Git whether the training recipe is still the baseline's.

Retrains of a new recipe must not become the baseline's peers. If it is noisier, they would excuse its own drop.
"""

from collections.abc import Iterator
from pathlib import Path

from dntest.core.errors import DntestError, format_list
from dntest.core.git import git
from dntest.evaluation.promotion import Promotion
from dntest.pipeline.dvc.training_recipe import CODE
from dntest.pipeline.project import Project
from dntest.workflows.calibrate.retraining import SEED_KEY, Retraining, parameters


def require_baselines_recipe(project: Project, retraining: Retraining) -> None:
    if len(set(project.digests(["model", "baseline"]).values())) == 1 or project.promotion is None:
        return
    record = Promotion.beside(project.files["baseline"][0])
    commit = (git("log", "-1", "--format=%H", "--", str(record)) or git("rev-parse", "HEAD") or "").strip()
    if commit and (changed := [*dict.fromkeys(_changes(retraining, commit))]):
        raise DntestError(
            f"the recipe has changed since the baseline was promoted, in {format_list(changed)}. Its own seeds could "
            f"excuse what that change costs. Calibrate the recipe of commit {commit[:7]}; or accept the new one with "
            "`dntest promote --force`, and calibrate then. If the change cannot affect the training, add --same-recipe."
        )


def _changes(retraining: Retraining, commit: str) -> Iterator[str]:
    """Yield the parameters and the files of code that the training reads, and that differ from the commit's."""
    from dvc.utils.serialize import PARSERS

    stages, words = retraining.stages, [Path(word) for word in (retraining.command or "").split()]
    params = {file for stage in stages for file in stage.params} if stages else {Path("params.yaml")}
    listed = git("diff", "-z", "--name-only", "--relative", commit, "--") or ""
    for file in (Path(name) for name in listed.split("\0") if name):
        if file in params and file.is_file():
            texts = git("show", f"{commit}:./{file.as_posix()}") or "", file.read_text(encoding="utf-8-sig")
            parse = PARSERS[file.suffix.lower()]
            then, now = (dict(parameters(parse(text, str(file)) if text else {})) for text in texts)
            for key in sorted(then.keys() | now.keys()):
                is_seed = SEED_KEY.search(key) or (file, key) == retraining.parameter
                is_read = not stages or any(stage.reads_parameter(file, key) for stage in stages)
                if then.get(key) != now.get(key) and is_read and not is_seed:
                    yield key
        elif file.suffix in CODE and (file in words or any(stage.reads([file]) for stage in stages)):
            yield file.as_posix()

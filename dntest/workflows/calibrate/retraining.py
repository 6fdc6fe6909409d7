"""Retrain the tested model with another seed, in a copy of the project, by the user's own stages or command."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from dntest.core.errors import DntestError, format_list
from dntest.core.git import git
from dntest.pipeline.dvc import commands
from dntest.pipeline.dvc.stage_files import Stage, overlap, read_pipelines
from dntest.pipeline.project import Project

SEED_KEY = re.compile(r"seed$|random_?state$", re.IGNORECASE)
EXAMPLE = '"python train.py --seed {seed} --output {output}"'
USE_A_COMMAND = f"Or give the command, as in --command {EXAMPLE}."


@dataclass(frozen=True)
class Retraining:
    model: Path
    """Where the training leaves the model."""
    inputs: Sequence[Path]
    """What it may read in place. Those are linked, and of all else only the files that Git knows are copied."""
    outputs: Sequence[Path]
    command: str | None = None
    stages: Sequence[Stage] = ()
    parameter: tuple[Path, str] | None = None
    """The file and the key of the stages' seed."""

    @classmethod
    def by_command(cls, project: Project, command: str, needs: Sequence[Path]) -> Self:
        if "{seed}" not in command:
            raise DntestError(f"--command must hold {{seed}}, where each retrain's seed goes, as in {EXAMPLE}.")
        model = _model_path(project)
        makers = [stage for stage in _stages() if overlap(stage.outs, [model])]
        inputs = [*_data(project), *needs, *(path for stage in makers for path in stage.deps)]
        return cls(model, inputs, [model, *(path for stage in makers for path in stage.outs)], command)

    @classmethod
    def by_stages(cls, project: Project, parameter: str | None, needs: Sequence[Path]) -> Self:
        """Find the stage that makes the model, and the nearest one at or before it that reads a seed."""
        model, stages = _model_path(project), _stages()
        upstream = [stage for stage in stages if overlap(stage.outs, [model])]
        if not upstream:
            raise DntestError(f"no DVC stage makes {model}. Add one, with its seed under `params`. {USE_A_COMMAND}")
        for stage in upstream:  # The list grows as it is read.
            upstream += [other for other in stages if other not in upstream and stage.reads(other.outs)]
        seeds = next(filter(None, (_seed_parameters(stage, parameter) for stage in upstream)), [])
        if len(seeds) != 1:
            wanted = f"the parameter '{parameter}'" if parameter else "a parameter called `seed`"
            keys = format_list([f"{file}:{key}" for file, key in seeds])
            problem = (
                f"several parameters may be the seed: {keys}"
                if seeds
                else f"no stage that makes {model} reads {wanted}"
            )
            raise DntestError(f"{problem}. Name the training's seed with --param. {USE_A_COMMAND}")

        chain = _affected([*reversed(upstream)], seeds[0])
        outputs = [out for stage in chain for out in stage.outs]
        if overlap(outputs, project.files["data.test"]):
            raise DntestError(
                f"{seeds[0][1]} changes the test data too, so a retrain could learn from today's test cases. "
                f"Give the training a seed of its own, and name it with --param."
            )
        inputs = [*_data(project), *needs, *(path for stage in chain for path in stage.deps)]
        return cls(model, inputs, outputs, stages=chain, parameter=seeds[0])

    @property
    def description(self) -> str:
        if self.parameter is None:
            return f"`{self.command}`"
        names = format_list([stage.name for stage in self.stages])
        return f"the stage{'s' * (len(self.stages) > 1)} {names}, with another {self.parameter[1]}"

    def run(self, seed: int, target: Path) -> None:
        """Train with this seed, and move the model to `target`."""
        here = Path.cwd()
        with TemporaryDirectory(prefix="dntest-calibrate-") as scratch:
            # The copy lies as deep as the project does, so that a link can stand for a path such as ../data.
            self._copy_project(copy := Path(scratch, here.relative_to(here.anchor)))
            with chdir(copy):
                for command, folder in self._commands(seed):
                    if code := subprocess.run(command, shell=True, cwd=folder, env=commands.environment()).returncode:
                        raise DntestError(
                            f"`{command}` exited with {code}, so nothing was changed. It ran in a copy of the files "
                            "that Git knows, with the data linked in. Name anything else that it reads with --needs."
                        )
            if not (copy / self.model).exists():
                raise DntestError(f"{self.description} did not write {self.model}, so nothing was changed.")
            (shutil.copytree if (copy / self.model).is_dir() else shutil.copyfile)(copy / self.model, target)

    def _copy_project(self, copy: Path) -> None:
        known = {path for path in _files_of_git() if path.is_file() and not overlap([path], self.outputs)}
        environments = [marker.parent for marker in Path().glob("*/pyvenv.cfg")]
        links: list[Path] = []
        for path in sorted({*self.inputs, *environments} - known):  # A folder sorts before what it holds.
            holds_code = any(file.suffix == ".py" and path in file.parents for file in known)
            if path.exists() and not (path.is_absolute() or holds_code or overlap([path], [*self.outputs, *links])):
                links.append(path)
        for path in (*links, *self.outputs):
            Path(os.path.normpath(copy / path)).parent.mkdir(parents=True, exist_ok=True)
        for path in links:
            Path(os.path.normpath(copy / path)).symlink_to(path.absolute())
        for path in (path for path in known if not overlap([path], links)):
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy / path)

    def _commands(self, seed: int) -> Iterator[tuple[str, Path]]:
        """Yield each command with its folder. The current folder must be the copy, whose parameters are changed."""
        if self.command:
            yield self.command.replace("{seed}", str(seed)).replace("{output}", shlex.quote(str(self.model))), Path()
            return
        from dvc.utils.serialize import MODIFIERS

        assert self.parameter is not None
        file, key = self.parameter
        content = file.read_bytes()
        file.unlink()  # It may be a link to the user's own.
        file.write_bytes(content)
        with MODIFIERS[file.suffix.lower()](str(file)) as values:
            *above, name = key.split(".")
            for part in above:
                values = values[part]
            values[name] = seed
        # A command may hold the seed as `${train.seed}`.
        seeded = {stage.address: stage for stage in read_pipelines({one.file for one in self.stages}, None).stages}
        yield from ((seeded[stage.address].cmd, stage.wdir) for stage in self.stages)


def _model_path(project: Project) -> Path:
    if project.spec.model.path is None:
        raise DntestError("the model has no `path`, so a retrain would leave no file. Give `model.load` one to load.")
    path = Path(os.path.relpath(project.spec.model.path))
    if Path(project.spec.model.path).is_absolute() or ".." in path.parts:
        raise DntestError(f"a retrain would overwrite {project.spec.model.path}. Keep the model inside the project.")
    return path


def _data(project: Project) -> list[Path]:
    return [path for key, paths in project.files.items() if key.startswith("data.") for path in paths]


def _files_of_git() -> list[Path]:
    if (listed := git("ls-files", "-z", "--cached", "--others", "--exclude-standard")) is None:
        raise DntestError("retrains run in a copy of the files that Git knows, and this is no Git repository.")
    return [Path(name) for name in listed.split("\0") if name]


def _stages() -> list[Stage]:
    return read_pipelines([file for file in _files_of_git() if file.name == "dvc.yaml" and file.exists()], None).stages


def parameters(values: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of a params file, with its dotted key."""
    if isinstance(values, Mapping):
        yield from (found for name, own in values.items() for found in parameters(own, f"{above}{name}."))
    else:
        yield above.removesuffix("."), values


def _seed_parameters(stage: Stage, wanted: str | None) -> list[tuple[Path, str]]:
    """Return the whole-number parameters of a stage that have the `wanted` name, or else that of a seed."""
    from dvc.utils.serialize import LOADERS

    return [
        (file, key)
        for file in stage.params
        if file.is_file()
        for key, value in parameters(LOADERS[file.suffix.lower()](str(file)))
        if type(value) is int
        and stage.reads_parameter(file, key)
        and (wanted in (key, f"{file}:{key}") if wanted else SEED_KEY.search(key))
    ]


def _affected(stages: Sequence[Stage], parameter: tuple[Path, str]) -> list[Stage]:
    """Return the stages that read a parameter or depend on one that does, each after those that it depends on."""
    before = {stage: [other for other in stages if other is not stage and stage.reads(other.outs)] for stage in stages}
    chain: list[Stage] = []
    for stage in TopologicalSorter(before).static_order():
        if stage.reads_parameter(*parameter) or any(other in chain for other in before[stage]):
            chain.append(stage)
    return chain

"""The parameters and the code with which DVC made a model, as `dvc.lock` records them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from dntest.core.yaml import inline_yaml
from dntest.evaluation.causes.records import Cause
from dntest.evaluation.promotion import Recipe
from dntest.pipeline.file_reads import unwatched

CODE = (".py", ".sh", ".ipynb", ".yaml", ".yml", ".toml", ".cfg")


def read_recipe(root: Path, model: str) -> Recipe | None:
    """Return what the stage that writes a model reads, and the stages before it; or None if no stage writes it."""
    try:
        with unwatched():
            stages = dict(YAML(typ="safe").load((root / "dvc.lock").read_bytes())["stages"])
    except (OSError, YAMLError, KeyError, TypeError):
        return None
    recipe, wanted = Recipe(), [Path(model)]
    while wanted:
        path = wanted.pop()
        for name in [name for name, stage in stages.items() if any(map(path.is_relative_to, _paths(stage, "outs")))]:
            stage = stages.pop(name)
            wanted += _paths(stage, "deps")
            recipe.code[f"the command of the stage {name}"] = str(stage.get("cmd"))
            recipe.parameters.update(pair for own in stage.get("params", {}).values() for pair in _flattened(own))
            for dependency in stage.get("deps", ()):
                if (own := Path(dependency["path"])).suffix in CODE or any((root / own).glob("*.py")):
                    recipe.code[dependency["path"]] = str(dependency.get("md5"))
    return recipe if recipe.code else None


def _paths(stage: Mapping[str, Any], key: str) -> list[Path]:
    return [Path(entry["path"]) for entry in stage.get(key, ())]


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        yield from (
            _flattened(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else [(f"{prefix}{key}", inline_yaml(value))]
        )


def changed_recipe(then: Recipe | None, now: Recipe | None) -> Iterator[Cause]:
    if then is None or now is None:
        return
    for key in dict.fromkeys([*now.parameters, *then.parameters]):
        if (old := then.parameters.get(key, "nothing")) != (new := now.parameters.get(key, "nothing")):
            yield Cause(name=f"the parameter {key}, from {old} to {new}", kind="parameter")
    for name in dict.fromkeys([*now.code, *then.code]):
        if then.code.get(name) != now.code.get(name):
            yield Cause(name=name, kind="code")

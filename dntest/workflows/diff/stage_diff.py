"""What a change to the DVC stages does to a spec's gate, and to the stages that wait for it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dntest.core.errors import format_list
from dntest.pipeline.dvc.root_stage import ROOT_FILE, stage_name
from dntest.pipeline.dvc.stage_files import Pipelines, Stage, overlap
from dntest.pipeline.project import Project
from dntest.pipeline.results import PASSED
from dntest.reports.files import VERDICT
from dntest.workflows.diff.spec_diff import Change


@dataclass(frozen=True)
class Enforcement:
    """One revision's spec and DVC stages, which together say how the gate is enforced."""

    project: Project
    pipelines: Pipelines

    @property
    def passed(self) -> Path:
        return self.project.folder / PASSED

    @property
    def model(self) -> list[Path]:
        """The tested model's file, if it has one."""
        return [Path(os.path.normpath(path)) for path in [self.project.spec.model.path] if path]

    @cached_property
    def gate(self) -> Stage | None:
        """The stage that writes `passed.json`, or else the one that has the gate's name."""
        stages = self.pipelines.stages
        writers = [stage for stage in stages if self.passed in stage.outs]
        named = [stage for stage in stages if (stage.file, stage.name) == (ROOT_FILE, stage_name(self.project))]
        return next(iter(writers + named), None)

    @cached_property
    def inputs(self) -> set[Path]:
        """The files that the gate should depend on: the verdict, the spec, the model and the stages' dependencies."""
        own = [stage for stage in self.pipelines.stages if stage.file.parent == self.project.folder]
        return {self.project.folder / VERDICT, self.project.path, *self.model}.union(*(stage.deps for stage in own))

    @cached_property
    def user_stages(self) -> list[Stage]:
        stages = self.pipelines.stages
        return [stage for stage in stages if stage is not self.gate and stage.file.parent != self.project.folder]

    @cached_property
    def guarded(self) -> set[Stage]:
        """The user's stages that run only after a pass."""
        return self.pipelines.waiting_for(self.passed).intersection(self.user_stages)


def compare_enforcement(old: Enforcement, new: Enforcement) -> Iterator[Change]:
    yield from _gate(old, new)
    yield from _guards(old, new)


def _gate(old: Enforcement, new: Enforcement) -> Iterator[Change]:
    before, after = old.gate, new.gate
    if before and after:
        yield from _gate_edits(old, before, new, after)
    elif before:
        yield Change("weakens", before.address, "removed: `dvc repro` no longer gates")
    elif after:
        yield Change("strengthens", after.address, "added: `dvc repro` now gates")


def _gate_edits(old: Enforcement, before: Stage, new: Enforcement, after: Stage) -> Iterator[Change]:
    key = after.address
    if before.file == ROOT_FILE != after.file:
        yield Change("weakens", key, f"moved out of {ROOT_FILE}: a plain `dvc repro` may no longer gate")
    if after.frozen and not before.frozen:
        yield Change("weakens", key, "frozen: `dvc repro` no longer gates")
    if before.always_changed and not after.always_changed:
        yield Change("weakens", key, "lost `always_changed`: DVC may skip the gate")
    if (before.cmd, before.wdir) != (after.cmd, after.wdir):
        where = "" if after.wdir == Path() else f" in {after.wdir}"
        yield Change("may weaken", key, f"now runs `{after.cmd}`{where}")

    if old.passed in before.outs and new.passed not in after.outs:
        yield Change("weakens", key, f"does not write {new.passed}: no stage waits for the gate")
    elif old.passed in before.outs and before.outs[old.passed] != after.outs[new.passed]:
        yield Change("may weaken", key, f"has other options for {PASSED}: DVC may keep or restore an old one")

    # Dropping an input that the spec no longer reads is left to the comparison of the specs.
    lost = {path for path in before.deps if not any(path.is_relative_to(kept) for kept in after.deps)}
    if needed := sorted(lost & new.inputs):
        yield Change("weakens", key, f"no longer depends on {format_list(needed)}")
    if others := sorted(lost - new.inputs - old.inputs):
        yield Change("may weaken", key, f"no longer depends on {format_list(others)}")


def _guards(old: Enforcement, new: Enforcement) -> Iterator[Change]:
    earlier = {stage: _predecessors(stage, old.user_stages) for stage in new.user_stages}
    for stage, matches in earlier.items():
        if not (guarded := old.guarded.intersection(matches)):
            continue
        if stage not in new.guarded:
            yield Change("weakens", stage.address, f"no longer depends on {PASSED}")
        elif any(match.reads(old.model) for match in guarded) and not stage.reads(new.model):
            yield Change("may weaken", stage.address, "no longer depends on the tested model: it may ship another")

    # A stage that was completely rewritten looks like one removed stage and one added stage.
    unguarded = [stage.address for stage, matches in earlier.items() if not matches and stage not in new.guarded]
    for address in sorted(stage.address for stage in old.guarded.difference(*earlier.values())):
        if unguarded:
            what = f"removed; it waited for {PASSED}, unlike the new {format_list(unguarded, limit=3)}"
            yield Change("may weaken", address, what)
        else:
            yield Change("other", address, f"removed; it waited for {PASSED}")


def _predecessors(stage: Stage, old: list[Stage]) -> list[Stage]:
    """Return the old stages that match this one: by their outputs, or else by name, or else by command."""
    matchers: list[Callable[[Stage], bool]] = [
        lambda other: overlap(stage.outs, other.outs),
        lambda other: other.address == stage.address,
        lambda other: (other.cmd, other.wdir) == (stage.cmd, stage.wdir),
    ]
    return next((found for is_like in matchers if (found := list(filter(is_like, old)))), [])

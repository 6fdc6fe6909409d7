"""What the terminal, the pull-request comment and the report say about slices and test labels, as plain text."""

import shlex
from collections.abc import Iterator, Sequence

from dntest.core.errors import format_list
from dntest.evaluation.label_records import USUAL_STRANGENESS, Marked, Survey
from dntest.evaluation.slice_records import SliceSummary
from dntest.evaluation.verdict_records import format_difference, format_value
from dntest.reports.tables import NOTHING, Table


def table(slices: Sequence[SliceSummary]) -> Table:
    has_baseline, several = slices[0].baseline is not None, len({(one.suite, one.metric) for one in slices}) > 1

    def with_bounds(one: SliceSummary) -> str:
        values = (format_value(value, one.is_fraction, signed=True) for value in (one.drop, *one.interval))
        return "{} [{}, {}]".format(*(value.removeprefix("+") for value in values))

    rows = [
        {
            "Slice": f"{number}. {one.name}",
            "State": state(one) if has_baseline else NOTHING,
            "Metric": f"{one.suite} {one.metric}"
            if several or (one.suite, one.metric) != ("test", "accuracy")
            else NOTHING,
            "Cases": f"{one.size:,}",
            "Tested": format_value(one.value, one.is_fraction),
            "Baseline": format_value(one.baseline, one.is_fraction),
            "Drop [bounds]" if has_baseline else "Below the suite [bounds]": with_bounds(one),
        }
        for number, one in enumerate(slices, start=1)
    ]
    return Table("Slices that got worse" if has_baseline else "Slices where the model is weakest", rows)


def state(one: SliceSummary) -> str:
    if one.confirmed or one.outcome == "inconclusive":
        word = "confirmed" if one.confirmed else "too few groups" if one.needs_groups else "may be the seed"
        return word + " since the anchor" * (one.since == "anchor")
    return "too few groups" if one.needs_groups else "unlucky seed" if one.is_unlucky_seed else "hint"


def legend(slices: Sequence[SliceSummary]) -> str:
    bounds = "The bounds allow for the search, which picks the worst of many slices."
    if slices[0].baseline is None:
        return f"There is no baseline, so each slice is compared with its whole suite, and fails nothing. {bounds}"
    hints = " A hint may be chance, and fails nothing."
    return bounds + hints * any(state(one) == "hint" for one in slices)


def sentences(one: SliceSummary) -> list[str]:
    value, drop = format_value(one.value, one.is_fraction), format_difference(one.drop, one.is_fraction)
    found = [f"On these {one.size:,} cases of {one.suite}, {one.metric} is {value}, which is {drop} worse than"]
    if one.baseline is None or one.accepted is None:
        found.append("on the whole suite.")
    else:
        exceeds = f"shown to exceed the accepted {format_difference(one.accepted, one.is_fraction)}"
        found.append(f"the {one.since}'s {format_value(one.baseline, one.is_fraction)}.")
        if one.change == "worse" and not one.confirmed:
            seed = "is measured to cause as much" if one.is_unlucky_seed else "may cause as much"
            found.append(f"That drop is {exceeds}, but a new training seed alone {seed}.")
        else:
            found.append(f"That drop is {'' if one.confirmed else 'not '}{exceeds}.")
    return [*found, *([f"The name means: {one.rule}."] if one.rule else []), *training_data(one)]


def training_data(one: SliceSummary) -> list[str]:
    """Return what the training data says of the slice's cause, if there is any."""
    if one.training is None:
        return []
    count = f"about {one.training.near:,}" if one.training.near > 1 else "next to no"
    near = f"The training data has {count} cases like these"
    cause = " Too little data here is the likely cause." * one.training.are_few
    return [f"{near}, where their share of the suite would suggest {one.training.expected:,}.{cause}"]


def pin_command(spec: str, number: int) -> str:
    return shlex.join(["dntest", "pin", spec, "--slice", str(number)])


def review_command(spec: str) -> str:
    return shlex.join(["dntest", "sheet", spec, "test", "--by", "label_doubt"])


def surveyed(suite: str, survey: Survey) -> Iterator[str]:
    """Yield what a suite shows without labels."""

    def most(found: Marked) -> str:
        named = [f"{one.name} ({one.share:.0%} of {one.size:,})" for one in found.slices]
        return f". That is commonest among {format_list(named, separator='; ')}" if named else ""

    if (found := survey.disagreement) and found.share:
        yield f"On {suite}, the models disagree on {found.share:.1%} of the inputs{most(found)}."
    for name, found in survey.unfamiliar.items():
        if found.share > 2 * (1 - USUAL_STRANGENESS):
            yield (
                f'The filter "{name}" finds {found.share:.0%} of {suite} stranger than {USUAL_STRANGENESS:.0%} of the '
                f"test data{most(found)}. Add such cases to the test data."
            )

"""Choosing rows of results, and writing their figures as Markdown."""

import numpy as np

from benchmarks.papers.records import rows


def select(study, table, /, **wanted):
    """Return the rows, of every seed, whose columns have these values."""
    found = rows(study, table)
    for column, value in wanted.items():
        found = found[found[column] == value]
    return found.set_index("seed")


def figure(value, form):
    """Return the value in this format, with no minus sign on what rounds to zero."""
    return format(value, form.replace("+", "+z"))


def mean(values, form=".3f"):
    """Return the mean over the seeds, or nothing where nothing was measured."""
    values = values.dropna()
    return figure(values.mean(), form) if len(values) else ""


def span(values, form=".3f"):
    low, high = figure(np.min(values), form), figure(np.max(values), form)
    return low if low == high else f"{low} to {high}"


def mean_and_span(values, form=".3f"):
    middle, ends = mean(values, form), span(values, form)
    return middle if middle == ends else f"{middle} [{ends}]"


def beside(ours, papers):
    return f"{ours} ({papers})" if papers else ours


def markdown(header, body, text_columns=1):
    rule = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns) + "\n"
    first, *rest = ("| " + " | ".join(map(str, row)) + " |\n" for row in (header, *body))
    return "".join([first, rule, *rest])

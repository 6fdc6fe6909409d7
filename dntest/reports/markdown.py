"""`summary.md`: a pull-request comment that fits on one screen."""

import re

from dntest.evaluation.verdict import Verdict
from dntest.progress import printable
from dntest.reports import tables
from dntest.reports.tables import Metrics, Table

MARKS = {"pass": "✅", "warn": "⚠️", "inconclusive": "⚠️", "ungated": "⚠️", "fail": "❌", "error": "❌"}


def summary(name: str, verdict: Verdict, metrics: Metrics) -> str:
    parts = [
        f"## {MARKS[verdict.verdict]} dntest: {verdict.verdict}",
        f"**{escape(name)}**, {escape(verdict.reason)}.",
        *(table(one) for one in (tables.gates(verdict), tables.troubled_checks(verdict)) if one),
        *_changes(verdict, metrics),
        *(f"> {escape(note)}" for note in verdict.notes),
        f"<details><summary>Suites</summary>\n\n{table(tables.suites(metrics))}\n\n</details>",
    ]
    return "\n\n".join(parts) + "\n"


def _changes(verdict: Verdict, metrics: Metrics) -> list[str]:
    if "changes" not in metrics:
        return []
    broken, fixed = (sum(one[key] for one in metrics["changes"].values()) for key in ("broken", "fixed"))
    worst = ", ".join(
        f"{escape(one.name)} in {escape(one.suite)} ({one.baseline:.0%} → {one.tested:.0%})"
        for one in verdict.worst_classes[:3]
    )
    return [f"Newly broken cases: {broken:,}. Newly fixed: {fixed:,}." + (worst and f" Worst classes: {worst}.")]


def table(content: Table) -> str:
    columns = content.columns

    def cell(column: str, text: str) -> str:
        return f"{MARKS[text]} {text}" if column == "Verdict" else escape(text)

    lines = [
        [escape(column) for column in columns],
        ["--:" if content.is_numeric(column) else "---" for column in columns],
        *([cell(*pair) for pair in zip(columns, row, strict=True)] for row in content.cells),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def escape(text: str) -> str:
    """No markup, formula, link, emoji code or mention can come from a name."""
    text = re.sub(r"[\\`*~|<>&$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", printable(" ".join(text.split())))
    # A backslash does not stop the forges' own links, but a space of no width does.
    return re.sub(r"[@#!:](?=[\w/])|(?<=www)\.", r"\g<0>&#8203;", text)

"""`summary.md`: a pull-request comment that fits on one screen."""

import re
from collections.abc import Sequence

from dntest.core.console import printable
from dntest.evaluation.slice_records import SliceSummary
from dntest.evaluation.verdict import Verdict
from dntest.reports import slice_texts, tables
from dntest.reports.tables import Metrics, Table

MARKS = {"pass": "✅", "warn": "⚠️", "inconclusive": "⚠️", "ungated": "⚠️", "fail": "❌", "error": "❌"}
MAX_BYTES = 50_000
"""GitHub refuses a comment of more than 65,536 characters. The rest is room for what a CI job adds."""
MAX_TEXT = 1_000
"""Maximum number of characters shown of one cell, reason or note."""

FORGE_SYNTAX = re.compile(
    r"""
    [@\#!%](?=[\w/"])                          # mentions, issues, merge requests and milestones
    | (?:\b(?i:g[hl])|[A-Z][A-Z\d_])-(?=\d)    # GH-12, and the keys of other issue trackers
    | :(?=/) | (?<=www)\.                      # addresses
    | (?<=:)[\w+-]+(?=:)                       # emoji codes; a check's name, with its one colon, stays whole
    | \[(?=\[|\w+:) | [+-](?=[\]}])            # GitLab's [[page]], [issue:12] and {+ inline diffs +}
    """,
    re.VERBOSE,
)


def summary(name: str, verdict: Verdict, metrics: Metrics) -> str:
    parts = [
        f"## {MARKS[verdict.verdict]} dntest: {verdict.verdict}",
        f"**{escape(name)}**, {escape(verdict.reason)}.",
        *_slices(verdict.slices or []),
        *(table(one) for one in (tables.gates(verdict), tables.failed_checks(verdict)) if one),
        *_changes(verdict, metrics),
        *(f"> {escape(note)}" for note in verdict.notes),
        f"<details><summary>Suites</summary>\n\n{table(tables.suites(metrics))}\n\n</details>",
    ]
    text = "\n\n".join(parts) + "\n"
    if len(text.encode()) <= MAX_BYTES:
        return text
    parts.insert(2, "This summary is cut short. The whole of it is in report.html.")
    kept = "\n\n".join(parts).encode()[: MAX_BYTES - len("\n\n</details>\n")].rpartition(b"\n")[0].decode()
    return kept + ("\n\n</details>\n" if kept.count("<details>") > kept.count("</details>") else "\n")


def _slices(slices: Sequence[SliceSummary]) -> list[str]:
    """Return the confirmed slices in the open, with the likely cause of the first. With only hints, fold them away."""
    if not slices:
        return []
    content = slice_texts.table(slices)
    parts = [table(content), escape(slice_texts.legend(slices))]
    if slices[0].confirmed or slices[0].needs_groups:
        return [*map(escape, slice_texts.training_data(slices[0])), *parts]
    return ["\n\n".join([f"<details><summary>{content.title}</summary>", *parts, "</details>"])]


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
    """Truncate a text, and escape it so that it renders no markup, formula, link, emoji code or mention.

    Commit hashes are left alone, so GitHub and GitLab still link them.
    """
    text = printable(" ".join(text.split()))
    text = text if len(text) <= MAX_TEXT else f"{text[:MAX_TEXT]}…"
    # A backslash does not escape GitHub's and GitLab's own syntax, but a zero-width space breaks it.
    text = FORGE_SYNTAX.sub("\\g<0>\u200b", text)
    text = re.sub(r"[\\`*~|<>&$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])", r"\\\g<0>", text)
    return text.replace("\u200b", "&#8203;")

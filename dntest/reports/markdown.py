"""`summary.md`: a pull-request comment that fits on one screen."""

import re
from collections.abc import Iterable, Sequence

from dntest.core.console import printable
from dntest.evaluation.slice_records import SliceSummary
from dntest.evaluation.verdict_records import Verdict
from dntest.reports import findings, glossary, slice_texts, tables
from dntest.reports.next_steps import NextStep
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


def summary(name: str, verdict: Verdict, metrics: Metrics, steps: Sequence[NextStep]) -> str:
    metrics = tables.as_gates_count(metrics)
    gates, suites = tables.gates(verdict), tables.suites(metrics)
    every = [one.text for one in findings.findings(verdict, metrics)]
    brief, caveats = findings.in_brief(verdict, metrics), list(findings.limits(verdict, metrics))
    details = [
        _bullets(text for text in every if text not in brief.findings),
        *(table(one) for one in (gates, tables.warnings(verdict)) if one),
        *_changes(metrics),
        *(f"> {escape(note)}" for note in caveats if note not in brief.asides),
        *_hints(verdict.slices or []),
        table(suites),
        _bullets(glossary.legend([gates, suites])),
    ]
    parts = [
        f"## {MARKS[verdict.verdict]} dntest: {verdict.verdict}",
        f"**{findings.answer(verdict).capitalize()}** ({escape(name)}).",
        _bullets(brief.findings),
        "**Next:** " + " ".join(f"{escape(one.text)} {_code(one.command)}".strip() for one in steps) if steps else "",
        *(f"> {escape(note)}" for note in brief.asides),
        "\n\n".join(["<details><summary>Gates, suites and notes</summary>", *filter(None, details), "</details>"]),
    ]
    parts = list(filter(None, parts))
    text = "\n\n".join(parts) + "\n"
    if len(text.encode()) <= MAX_BYTES:
        return text
    parts.insert(2, "This summary is cut short. The whole of it is in report.html.")
    kept = "\n\n".join(parts).encode()[: MAX_BYTES - len("\n\n</details>\n")].rpartition(b"\n")[0].decode()
    return kept + ("\n\n</details>\n" if kept.count("<details>") > kept.count("</details>") else "\n")


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(f"- {escape(text)}" for text in texts)


def _code(command: str) -> str:
    """Return a command as code, in which no name is read as markup."""
    text = printable(" ".join(command.split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{text}{fence}" if text else ""


def _hints(slices: Sequence[SliceSummary]) -> list[str]:
    """Return the table of slices, unless the findings have named them all."""
    is_told = all(one.confirmed and one.gate for one in slices)
    return [] if is_told else [table(slice_texts.table(slices)), escape(slice_texts.legend(slices))]


def _changes(metrics: Metrics) -> list[str]:
    if "changes" not in metrics:
        return []
    broken, fixed = (sum(one[key] for one in metrics["changes"].values()) for key in ("broken", "fixed"))
    over = f" and over {len(metrics['changes'])} suites" if len(metrics["changes"]) > 1 else ""
    counts = f"Against the baseline{over}, {broken:,} cases are newly broken and {fixed:,} are newly fixed."
    return [escape(f"{counts} {tables.not_compared(metrics)}")]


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

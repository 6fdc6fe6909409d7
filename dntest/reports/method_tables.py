"""Tables for the results of searches, coverage criteria, defences and repairs."""

from dntest.reports.tables import NOTHING, Metrics, Table, column_title

SEARCH = {
    "pairs": "Class pairs",
    "mutants": "Mutants",
    "queued": "Queued",
    "rejected": "Rejected",
    "distinct_errors": "Distinct errors",
    "target_hits": "Target hits",
    "success_rate": "Success rate",
    "diversity": "Diversity",
}


def searches(metrics: Metrics) -> Table:
    rows = [
        {"Suite": suite} | {title: _format(found[key]) for key, title in SEARCH.items() if key in found}
        for suite, values in metrics["suites"].items()
        if (found := values.get("search", {})).keys() & SEARCH
    ]
    return Table("Searches", rows)


def coverage(metrics: Metrics) -> Table:
    def cell(values: Metrics, name: str) -> str:
        kept, every = (_format(values[view][name]) for view in ("coverage", "coverage_all"))
        return kept if kept == every else f"{kept} (all: {every})"

    rows = [
        {"Suite": suite} | {column_title(name): cell(values, name) for name in metrics["coverage"]}
        for suite, values in metrics["suites"].items()
        if "coverage" in metrics
    ]
    return Table("Coverage", rows)


def defences(metrics: Metrics) -> Table:
    rows = [
        {
            "Defence": name,
            "Suite": suite,
            "Errors shown": _format(found["errors"]),
            "Detected": _format(found["detected"]),
            "False alarms": _format(defence["false_alarms"]),
            "AUROC": f"{found['auroc']:.3f}",
        }
        for name, defence in metrics.get("defences", {}).items()
        for suite, found in defence["suites"].items()
    ]
    return Table("Defences", rows)


def repairs(metrics: Metrics) -> Table:
    """Return the repair table. It has a column for each arm, since there are fewer arms than pools."""
    arms, held_out = (metrics.get("repair", {}).get(key, {}) for key in ("arms", "held_out"))
    results = {
        "cases added": [arm["added"] for arm in arms.values()],
        "test accuracy": [arm.get("accuracy") for arm in arms.values()],
    }
    for pool, count in held_out.items():
        results[f"fixed of {count:,} errors: {pool}"] = [arm.get("fixed", {}).get(pool) for arm in arms.values()]
    rows = [
        {"Result": title} | {column_title(arm): _format(value) for arm, value in zip(arms, values, strict=True)}
        for title, values in results.items()
    ]
    return Table("Repair", rows if arms else [])


def _format(value: float | None) -> str:
    """Format an integer as a count, and a float as a percentage."""
    return NOTHING if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1%}"

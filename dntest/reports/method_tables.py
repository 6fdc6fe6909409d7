"""The tables of what looks past the verdict: searches, coverage, defences and repairs."""

from dntest.reports.tables import NOTHING, Metrics, Table, named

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
        {"Suite": suite} | {title: _figure(found[key]) for key, title in SEARCH.items() if key in found}
        for suite, figures in metrics["suites"].items()
        if (found := figures.get("search", {})).keys() & SEARCH
    ]
    return Table("Searches", rows)


def coverage(metrics: Metrics) -> Table:
    def cell(figures: Metrics, name: str) -> str:
        kept, every = (_figure(figures[view][name]) for view in ("coverage", "coverage_all"))
        return kept if kept == every else f"{kept} (all: {every})"

    rows = [
        {"Suite": suite} | {named(name): cell(figures, name) for name in metrics["coverage"]}
        for suite, figures in metrics["suites"].items()
        if "coverage" in metrics
    ]
    return Table("Coverage", rows)


def defences(metrics: Metrics) -> Table:
    rows = [
        {
            "Defence": name,
            "Suite": suite,
            "Errors shown": _figure(found["errors"]),
            "Detected": _figure(found["detected"]),
            "False alarms": _figure(defence["false_alarms"]),
            "AUROC": f"{found['auroc']:.3f}",
        }
        for name, defence in metrics.get("defences", {}).items()
        for suite, found in defence["suites"].items()
    ]
    return Table("Defences", rows)


def repairs(metrics: Metrics) -> Table:
    """A column for each arm, since there are fewer arms than pools."""
    arms, held_out = (metrics.get("repair", {}).get(key, {}) for key in ("arms", "held_out"))
    figures = {
        "cases added": [arm["added"] for arm in arms.values()],
        "test accuracy": [arm.get("accuracy") for arm in arms.values()],
    }
    for pool, count in held_out.items():
        figures[f"fixed of {count:,} errors: {pool}"] = [arm.get("fixed", {}).get(pool) for arm in arms.values()]
    rows = [
        {"Figure": title} | {named(arm): _figure(value) for arm, value in zip(arms, values, strict=True)}
        for title, values in figures.items()
    ]
    return Table("Repair", rows if arms else [])


def _figure(value: float | None) -> str:
    """A count, or a share."""
    return NOTHING if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1%}"

"""The tables on boundary augmentation and DistXplore."""

from benchmarks.papers.tables.cells import beside, markdown, mean, mean_and_span, select

TOOLS = {"distxplore": "DistXplore", "kmnc": "KMNC", "nbc": "NBC", "lsc": "LSC", "blind": "Blind mutation"}
CHEN = {"LeNet-1": (2.08, 2.10, 2.08), "LeNet-4": (2.00, 2.04, 2.03), "LeNet-5": (1.86, 1.92, 1.90)}
"""The paper's growth of NGTC with 3, 5 and 10 steps."""


def growth(suite, column="ngtc"):
    return select("chen", "growth", suite=suite)[column] / select("chen", "growth", suite="original")[column]


def chen():
    suites = {
        "steps-3": "Boundary augmentation, 3 steps",
        "steps-5": "5 steps",
        "steps-10": "10 steps",
        "more": "2,000 more test images",
        "deepfool": "A plain `deepfool` copy of each",
        "noise": "A `noise` copy of each",
    }
    originals, body = select("chen", "growth", suite="original"), []
    for place, (suite, title) in enumerate(suites.items()):
        own = select("chen", "growth", suite=suite)
        papers = (f"{CHEN[model][place]:.2f}" if place < 3 else "" for model in own["model"])
        cells = (beside(f"{ours:.2f}", paper) for ours, paper in zip(growth(suite), papers, strict=True))
        body.append(
            [title, *cells, mean(growth(suite, "ngtc_default"), ".2f"), mean(own["errors"] / own["cases"], ".0%")]
        )
    models = (f"{row.model}, `distance: {row.distance:.1f}`" for row in originals.itertuples())
    return markdown(["Growth of NGTC", *models, "All three, at `distance: 1`", "Errors"], body)


def distxplore_search():
    body = []
    for model, own in select("distxplore", "search").groupby("model", sort=False):
        own = own.set_index("tool")
        cells = (f"{own.loc[tool, 'errors']:,} / {own.loc[tool, 'success']:.0%}" for tool in TOOLS)
        body.append([model, f"{own['mutants'].iloc[0]:,}", *cells])
    return markdown(["Distinct errors / sources broken", "Mutants", *TOOLS.values()], body)


def defended(defence, suite):
    return select("distxplore", "detection", defence=defence, suite=suite)


def distxplore_detection():
    suites, body = TOOLS | {"pgd": "PGD", "plain": "Plain test errors"}, []
    for suite, title in suites.items():
        pairs = zip(defended("dissector", suite)["auroc"], defended("a2d", suite)["detected"], strict=True)
        body.append([title, *(f"{area:.3f} / {share:.0%}" for area, share in pairs)])
    right = defended("a2d", "right")
    body.append(["A2D's false alarms", *(f"{share:.0%}" for share in right["detected"])])
    return markdown(["Dissector's AUROC / detected by A2D", *right["model"]], body)


def repaired(arm, count=90_000):
    return select("distxplore_repair", "repair", arm=arm, count=count)


def distxplore_repair():
    arms = {
        "distxplore": ("DistXplore's suites", "0.81"),
        "lsc": ("LSC's errors", "0.72"),
        "blind": ("Blind mutants", ""),
        "control": ("Nothing (control)", ""),
    }
    body = []
    for arm, (title, paper) in arms.items():
        own = repaired(arm)
        families = (mean(own[family], ".2f") for family in ("attacks", "fuzzers", "lsc", "distxplore"))
        sizes = mean(own["pool"], ",.0f"), mean(repaired(arm, 10_000)["mean"], ".2f")
        body.append([title, *sizes, beside(mean(own["mean"], ".2f"), paper), *families, mean(own["accuracy"], ".1%")])
    header = [
        "Added",
        "Distinct cases",
        "Small repair",
        "Large repair",
        "Of that: attacks",
        "KMNC, NBC",
        "LSC",
        "DistXplore",
        "Test accuracy",
    ]
    return markdown(header, body)


def texts():
    suites = {
        "pwws": ("PWWS", "98%"),
        "distxplore": ("DistXplore", "22%"),
        "distxplore, no cap": ("With `changed: 1`", ""),
        "distxplore, no cap, more mutation": ("And `mutation_rate: 0.1`", ""),
        "plain": ("Plain test errors", ""),
        "right": ("Right answers (false alarms)", ""),
    }
    body = []
    for suite, (title, paper) in suites.items():
        own, reviews = (select(study, "detection", suite=suite) for study in ("texts", "reviews"))
        news = (
            mean(own["cases"], ".0f"),
            mean(own["changed"], ".0%"),
            beside(mean_and_span(own["detected"], ".0%"), paper),
        )
        body.append([title, *news, mean(reviews["cases"], ".0f"), mean(reviews["detected"], ".0%")])
    return markdown(
        ["Errors", "AG News: texts", "Words changed", "Detected by WDR", "Reviews: texts", "Detected by WDR"], body
    )


TABLES = (chen, distxplore_search, distxplore_detection, distxplore_repair, texts)

"""The tables on prioritizers."""

from benchmarks.papers.tables.cells import beside, markdown, mean, mean_and_span, select

POOLS = {"gans": "GAN", "transforms": "Transforms", "attacks": "Attacks", "generated": "All, unfiltered"}
DEMIR = {
    "random": ("Random", "0.486 0.534 0.481 0.501"),
    "entropy": ("Entropy", "0.893 0.910 0.845 0.816"),
    "margin": ("Margin", "0.889 0.910 0.843 0.817"),
    "ensemble_entropy": ("Ensemble entropy", "0.905 0.918 0.806 0.794"),
    "flipout_entropy": ("Flipout entropy", "0.868 0.872 0.771 0.742"),
    "lsa": ("LSA", "0.880 0.903 0.825 0.798"),
    "dsa": ("DSA", "0.896 0.912 0.843 0.816"),
    "deepgini": ("DeepGini", "0.889 0.910 0.845 0.816"),
    "mcp": ("MCP", "0.872 0.880 0.739 0.774"),
    "ceiling": ("Ceiling", ""),
}
"""Each strategy's title, and the paper's APFD on each pool."""
SHIFT_RIVALS = ("shifts_entropy", "shifts_entropy_of_mean")
ENSEMBLE_RIVALS = ("ensemble_entropy", "ensemble_entropy_of_mean")
UNPUBLISHED = ("dissent_shifts", "dissent_ensemble", "ensemble_entropy_of_mean", *SHIFT_RIVALS, "random", "ceiling")


def apfds(study, **wanted):
    """Return the APFD with a row for each seed and a column for each strategy."""
    return select(study, "apfd", **wanted).pivot(columns="strategy", values="apfd")


def lead(source, training, pool):
    """Return each seed's APFD of entropy over this source's members, minus that of the model's own entropy."""
    own = apfds("demir", training="paper", pool=pool)["entropy"]
    return apfds("demir", training=training, pool=pool)[f"{source}_entropy"] - own


def best_published(table):
    return table.drop(columns=list(UNPUBLISHED), errors="ignore").max(axis=1)


def demir_apfd():
    tables = [apfds("demir", training="paper", pool=pool) for pool in POOLS]
    body = [
        [
            title,
            *(
                beside(mean(table[name]), paper)
                for table, paper in zip(tables, papers.split() or [""] * 4, strict=True)
            ),
        ]
        for name, (title, papers) in DEMIR.items()
    ]
    return markdown(["Strategy", *POOLS.values()], body)


def demir_members():
    arms = {
        "Ensemble, by the model's own recipe": ("ensemble", "paper"),
        "Ensemble, by `uncertainty.ensemble`": ("ensemble", "built in"),
        "Flipout, from a random start": ("flipout", "paper"),
        "Flipout, by `uncertainty.flipout`": ("flipout", "built in"),
    }

    def accuracy(source, training):
        return mean(select("demir", "accuracy", source=source, training=training)["accuracy"], ".1%")

    pools = list(POOLS)[:3]
    body = [
        [title, accuracy(*arm), *(mean_and_span(lead(*arm, pool), "+.3f") for pool in pools)]
        for title, arm in arms.items()
    ]
    body.append(["The tested model", accuracy("model", "paper"), "0", "0", "0"])
    return markdown(["Members", "Accuracy", *(POOLS[pool] for pool in pools)], body)


def dissent():
    places = {f"Demir's protocol: {POOLS[pool]}": apfds("demir", training="paper", pool=pool) for pool in POOLS}
    for data in ("MNIST", "Fashion", "CIFAR-10"):
        places |= {
            f"{data}: {pool}": apfds("prioritizers", data=data, pool=pool) for pool in ("clean", "moved", "attacked")
        }
    body = []
    for title, table in places.items():
        best, own = best_published(table), table["dissent_shifts"]
        rivals = (best, table["confidence"], table[list(SHIFT_RIVALS)].max(axis=1))
        with_ensemble = mean_and_span(table["dissent_ensemble"] - best, "+.3f") if "dissent_ensemble" in table else ""
        leads = (mean_and_span(own - rival, "+.3f") for rival in rivals)
        body.append([title, mean(own), mean(table["ceiling"]), *leads, with_ensemble])
    header = ["Lead over the best published", "Over least confidence", "Over entropy of the same shifts"]
    return markdown(["Cases", "`dissent`", "Ceiling", *header, "With an ensemble: over the best published"], body)


def steering():
    titles = {
        "dissent": "`dissent`, with an ensemble and the baseline",
        "surprise": "`lsa`",
        "flipout": "`spread` of Flipout",
        "ensemble": "`spread` of a two-member ensemble",
    }
    body = [
        [f"RMSE of {title}", mean(select("steering", "rmse", model=model)["rmse"])]
        for model, title in (("tested", "the model"), ("straight", "always steering straight"))
    ]
    body += [
        [f"APFD of {title}", mean(select("steering", "apfd", strategy=name)["apfd"], ".2f")]
        for name, title in titles.items()
    ]
    body.append(["APFD of a perfect order", mean(select("steering", "apfd")["ceiling"], ".2f")])
    return markdown(["On the test frames", "Value"], body)


TABLES = (demir_apfd, demir_members, dissent, steering)

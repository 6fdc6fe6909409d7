"""The tables on filters, and on the searches that they guide."""

from benchmarks.papers.tables.cells import beside, markdown, mean, mean_and_span, select

FILTERS = ("vae", "deepsvdd", "deepknn", "pixelcnn", "mahalanobis", "energy")
ZHANG = {
    "occlusion": ("Occlusion", "2% 32% 81% 25%"),
    "light": ("Light", "86% 95% 60% 86%"),
    "blackout": ("Blackout", "100% 90% 60% 99%"),
    "dlfuzz": ("DLFuzz", "26% 91% 85% 0%"),
}
"""Each generator's title, and the share of its errors that the paper's four filters keep."""
MUTATIONS = {
    "kmnc": "KMNC",
    "nc": "NC",
    "nc, alone": "NC, each source alone",
    "10 steps": "10 blind steps",
    "3 steps, unlimited": "3 blind steps, no limit",
    "10 steps, unlimited": "10 blind steps, no limit",
    "plain": "Plain test errors",
}


def demir_dropped():
    suites = {
        "originals": ("Test images", ""),
        "dcgan": ("DCGAN", "Few"),
        "translated": ("Translated", "54.2%"),
        "rotated": ("Rotated", "Less"),
        "blurred": ("Blurred", "Less"),
        "brightened": ("Brightened", "Less"),
        "fgsm": ("FGSM", "Nearly all"),
        "pgd": ("PGD", "Nearly all"),
        "carlini_wagner": ("C&W", "1%"),
    }
    ours = (mean(select("demir", "suites", suite=suite)["dropped"], ".1%") for suite in suites)
    titles, papers = zip(*suites.values(), strict=True)
    return markdown(["Dropped", *titles], [["By our VAE", *ours], ["In the paper", *papers]])


def vae_mnist():
    scores = {"vae": "`vae`", "grey_pixels": "The share of grey pixels", "brightness": "Mean brightness"}
    found = {title: select("vae", "mnist", score=name) for name, title in scores.items()}
    body = [[title, mean(own["auroc"], ".4f"), mean_and_span(own["f1"])] for title, own in found.items()]
    return markdown(["MNIST against Fashion-MNIST", "AUROC", "F1"], body)


def vae_cifar():
    body = []
    for (floor, epochs), own in select("vae", "cifar10", score="vae").groupby(["min_std", "epochs"], sort=False):
        figures = (
            mean_and_span(own["auroc"], ".2f"),
            *(mean(own[key], ".2f") for key in ("f1", "f1_reversed", "with_smoothness")),
        )
        body.append([f"`vae`, `epochs: {epochs:.0f}`, `min_std: {floor:.1g}`", *figures])
    smooth = select("vae", "cifar10", score="smoothness")
    body.append(["Smoother is foreign", mean_and_span(smooth["auroc"], ".2f"), mean(smooth["f1"], ".2f"), "", ""])
    return markdown(
        ["CIFAR-10 against SVHN", "AUROC", "F1", "F1, sign reversed", "Correlation of likelihood and smoothness"], body
    )


def zhang_kept():
    body = []
    for name, (title, papers) in ZHANG.items():
        own = select("zhang", "kept", generator=name)
        shares = (
            beside(mean(own[one], ".0%"), paper) for one, paper in zip(FILTERS, [*papers.split(), "", ""], strict=True)
        )
        body.append([title, mean(own["errors"], ".0f"), *shares])
    return markdown(["Generator", "Errors", *(f"`{name}`" for name in FILTERS)], body)


def paired_change(weight, column):
    """Return each seed's change from weight 0, in points, over all sources that have an error under both weights."""
    own = select("zhang", "guidance", weight=weight)
    return 100 * (own[f"{column}_change"] * own["shared"]).groupby("seed").sum() / own["shared"].groupby("seed").sum()


def pooled_share(weight, column):
    own = select("zhang", "guidance", weight=weight)
    return (own[column] * own["found"]).groupby("seed").sum() / own["found"].groupby("seed").sum()


def zhang_guidance():
    weights = {
        "no guide": "No guide",
        "0": "0",
        "0.01/784": "0.01/784, as in the authors' code",
        "0.01": "0.01, as in the paper",
        "strong": "30, or 0.1 for `vae`",
        "0, other draws": "Control: 0, with other random draws",
    }
    body = []
    for weight, title in weights.items():
        row = [title, mean(select("zhang", "guidance", weight=weight)["found"].groupby("seed").sum(), ".0f")]
        for column in ("kept", "shows_label"):
            change = "" if weight == "0" else mean_and_span(paired_change(weight, column), "+.1f")
            row += [mean(pooled_share(weight, column), ".0%"), change]
        body.append(row)
    return markdown(
        [
            "Weight",
            "Sources with an error",
            "Kept by the other filters",
            "Paired change",
            "Still shows its label",
            "Paired change",
        ],
        body,
    )


def darkness():
    """Return the rows of mean brightness, turned so that darker is more anomalous."""
    own = select("zhang", "people", score="brightness")
    return own.assign(auroc=1 - own["auroc"], low=1 - own["high"], high=1 - own["low"])


def people():
    found = {f"`{name}`": select("zhang", "people", score=name) for name in FILTERS}
    found = dict(sorted(found.items(), key=lambda item: -item[1]["auroc"].mean()))
    found |= {
        "Darker is invalid": darkness(),
        "Made by DeepXplore is invalid": select("zhang", "people", score="generator"),
    }
    body = [
        [
            title,
            mean(own["auroc"], ".2f"),
            f"{mean(own['low'], '.2f')} to {mean(own['high'], '.2f')}",
            mean(own["valid_kept"], ".0%"),
            mean(own["invalid_dropped"], ".0%"),
        ]
        for title, own in found.items()
    ]
    return markdown(["Score", "AUROC", "95% interval", "Valid kept", "Invalid dropped"], body)


def validity():
    titles = {
        "mnist: a digit": "MNIST: is it a digit?",
        "svhn: a digit": "SVHN: is it a digit?",
        "mnist: still a 5": "MNIST: is it still a 5?",
        "svhn: still a 5": "SVHN: is it still a 5?",
        "cifar10 against svhn": "CIFAR-10 against SVHN",
    }
    rivals, body = ("brightness", "smoothness", "distance in pixels"), []
    for data, title in titles.items():
        found = select("validity", "agreement", data=data)
        # The photographs of SVHN have no class of CIFAR-10's.
        own = found[found["score"] == ("encoder, without the class" if "cifar" in data else "encoder")]
        areas = [mean(found["auroc"][found["score"] == rival], ".2f") for rival in rivals]
        counts = f"{own['valid'].iloc[0]}, {own['invalid'].iloc[0]}"
        kept = mean(own["valid kept"], ".0%"), mean(1 - own["invalid kept"], ".0%")
        body.append([title, counts, mean(own["auroc"], ".2f"), *areas, *kept])
    header = ["Question", "Valid, invalid", "`encoder`", *map(str.capitalize, rivals), "Valid kept", "Invalid dropped"]
    return markdown(header, body)


def berend_mnist():
    papers, body = {"nc": "13%", "kmnc": "8%"}, []
    for name, title in MUTATIONS.items():
        own = select("berend", "errors", search=name)
        counts = mean(own["queued"], ",.0f"), mean(own["chain"], ".1f"), mean(own["errors"], ",.0f")
        removed = beside(mean(1 - own["guided_errors"] / own["errors"], ".0%"), papers.get(name))
        body.append([title, *counts, mean_and_span(own["outside"], ".0%"), removed])
    return markdown(
        ["MNIST", "Queued", "Mutations per error", "Errors", "Out of distribution", "Fewer errors under guidance"], body
    )


def berend_cifar():
    filters = {
        "svhn": "Exposed to SVHN",
        "cifar100": "Exposed to CIFAR-100",
        "confidence": "The model's own confidence",
    }
    quality = [select("berend_cifar", "filter", filter=name) for name in filters]
    body = [
        ["AUROC against held-out SVHN", "", "", *(mean(own["auroc"]) for own in quality)],
        ["All test images", "", "", *(mean(own["test_dropped"], ".0%") for own in quality)],
    ]
    for name, title in MUTATIONS.items():
        own = select("berend_cifar", "errors", search=name)
        shares = (mean_and_span(own[one], ".0%") for one in filters)
        body.append([title, mean(own["queued"], ",.0f"), mean(own["errors"], ",.0f"), *shares])
    return markdown(["CIFAR-10", "Queued", "Errors", *filters.values()], body)


def retraining_gap(made, arm, column="fixed"):
    """Return, for each seed, how many more points of the errors this arm fixes than random errors do."""
    own, random = (select("berend", "retraining", made=made, arm=one)[column] for one in (arm, "random"))
    return 100 * (own - random)


def berend_retraining():
    arms = {
        "control": "Nothing (control)",
        "random": "Random errors",
        "inside": "In distribution",
        "outside": "Out of distribution",
    }
    body = []
    for made, how in (("fuzzed", "Fuzzers"), ("chained", "Blind steps, no limit")):
        for arm, title in arms.items():
            own = select("berend", "retraining", made=made, arm=arm)
            shares = (mean(own[key], ".1%") for key in ("accuracy", "inside", "outside", "fixed"))
            gaps = (mean_and_span(retraining_gap(made, arm, key), "+.1f") for key in ("fixed", "inside"))
            body.append([how, title, *shares, *(gaps if arm in ("inside", "outside") else ("", ""))])
    fixed = ["Fixed: in distribution", "Out of it", "All", "Points over random: all", "In distribution"]
    return markdown(["Errors from", "Added", "Test accuracy", *fixed], body, 2)


TABLES = (
    demir_dropped,
    vae_mnist,
    vae_cifar,
    zhang_kept,
    validity,
    zhang_guidance,
    people,
    berend_mnist,
    berend_cifar,
    berend_retraining,
)

"""The opening table. Its figures come from the results, and its outcomes are our reading of them."""

import pandas as pd

from benchmarks.papers.records import read
from benchmarks.papers.tables.cells import markdown, mean, select, span
from benchmarks.papers.tables.filters import darkness, paired_change, retraining_gap
from benchmarks.papers.tables.rankings import lead
from benchmarks.papers.tables.searches import defended, growth, repaired

REPRODUCES, MENDED, FAILS = "Reproduces", "Our fault, now mended", "Does not hold"
FUZZERS = ("kmnc", "nbc", "lsc")
VARIES = {
    "demir": "Model, members and sources",
    "vae": "VAE and split",
    "prioritizers": "Sources, and model, except on CIFAR-10",
    "zhang": "Model, filters and sources",
    "berend": "Model, filter and sources",
    "berend_cifar": "Filters and test images",
    "chen": "Published model and sources",
    "distxplore": "Published model and sources",
    "distxplore_repair": "Sources",
    "texts": "Model and split",
    "reviews": "Split",
    "steering": "Models",
}
"""What differs between the trials of each study."""


def demir():
    def leads(source, training):
        return " and ".join(mean(lead(source, training, pool), "+.3f") for pool in ("gans", "transforms"))

    def f1(table, score):
        return select("vae", table, score=score)["f1"]

    yield (
        "[An ensemble ranks best](#ensembles-and-flipout) on GAN samples and transforms, by +0.012 and +0.008 APFD",
        f"{leads('ensemble', 'paper')}, with the model's own recipe",
        f"Weaker members: {leads('ensemble', 'built in')}",
        f"{MENDED} by giving such members as `paths`. One seed of three loses on both",
    )
    yield (
        "[Flipout trails the model's own scores](#ensembles-and-flipout), by -0.025 and -0.038",
        f"{leads('flipout', 'paper')}, from a random start",
        f"Fine-tuned from the model: {leads('flipout', 'built in')}",
        f"{REPRODUCES}, when trained as in the paper",
    )
    yield (
        "[A VAE](#the-vae) tells Fashion-MNIST from MNIST, with an F1 of 0.99",
        mean(f1("mnist", "vae")),
        f"Counting grey pixels: {mean(f1('mnist', 'grey_pixels'))}",
        f"{REPRODUCES}, but the task is trivial",
    )
    photographs = select("vae", "cifar10", score="vae")
    yield (
        "[And SVHN from CIFAR-10](#the-vae), with an F1 of 0.83",
        f"{span(photographs['f1'], '.2f')}, with an AUROC of {span(photographs['auroc'], '.2f')}",
        f"Smoother is foreign: {mean(f1('cifar10', 'smoothness'), '.2f')}",
        f"{FAILS}, in up to {photographs['epochs'].max():.0f} epochs",
    )


def zhang():
    def auroc(score):
        return mean(select("zhang", "people", score=score)["auroc"], ".2f")

    yield (
        "[DeepKNN and Deep SVDD agree with people](#against-people) better than a VAE and PixelCNN do",
        f"AUROC {auroc('deepknn')} and {auroc('deepsvdd')}, against {auroc('vae')} and {auroc('pixelcnn')}",
        f"Darker is invalid: {mean(darkness()['auroc'], '.2f')}",
        f"{REPRODUCES}, on 19 invalid images. No filter beats the control",
    )
    yield (
        "[Joint optimisation](#guidance) makes up to 3 points more of MNIST's errors valid",
        f"{span(paired_change('0.01', 'kept'), '+.1f')} points, as other filters judge",
        f"Other random draws: {span(paired_change('0, other draws', 'kept'), '+.1f')}",
        f"{FAILS} by our measures. No person judged",
    )


def berend():
    def outside(search):
        return mean(select("berend_cifar", "errors", search=search)["cifar100"], ".0%")

    def gaps(made, column):
        return " and ".join(mean(retraining_gap(made, arm, column), "+.0f") for arm in ("inside", "outside"))

    yield (
        "[55% of NC's errors on CIFAR-10](#errors-out-of-distribution) are out of distribution",
        outside("nc"),
        f"Plain test errors: {outside('plain')}. Ten mutations with no limit: {outside('10 steps, unlimited')}",
        f"{FAILS} within DeepHunter's limit on mutations",
    )
    yield (
        "[Retraining](#retraining) on errors in distribution beats random ones by 10%, and on the others loses 55%",
        f"{gaps('fuzzed', 'fixed')} points",
        f"With no limit on mutations, and judged in distribution alone: {gaps('chained', 'inside')}",
        f"{FAILS}. Random errors fix the most",
    )


def chen():
    yield (
        "[Boundary augmentation](#ngtc) raises NGTC 1.9 to 2.1 times",
        f"{span(growth('steps-5'), '.2f')} times",
        f"More test images: {span(growth('more'), '.2f')}. Plain `deepfool`: {span(growth('deepfool'), '.2f')}",
        f"{FAILS}. The controls grow about as much",
    )


def distxplore():
    def errors(tool):
        return select("distxplore", "search", tool=tool)["errors"]

    def fixed(arm):
        return mean(repaired(arm)["mean"], ".2f")

    def wdr(suite):
        return mean(select("texts", "detection", suite=suite)["detected"], ".0%")

    def dissector(*suites):
        return span(pd.concat([defended("dissector", suite)["auroc"] for suite in suites]), ".2f")

    best = pd.concat(map(errors, FUZZERS), axis=1).max(axis=1)
    yield (
        "[It finds more errors](#equal-budgets) than fuzzers",
        f"{span(errors('distxplore') / best, '.1f')} times the best fuzzer's, on equal budgets",
        f"Blind mutation: {span(errors('blind') / best, '.1f')} times",
        REPRODUCES,
    )
    yield (
        "[Its errors are harder to detect](#detection)",
        f"Dissector's AUROC is {dissector('distxplore')}",
        f"Fuzzers' errors: {dissector(*FUZZERS)}. Plain test errors: {dissector('plain')}",
        f"{REPRODUCES} on each model, on one by too little to tell",
    )
    yield (
        "[Retraining on its suites](#repair) fixes 0.81 of fresh errors, against 0.72 for LSC's",
        fixed("distxplore"),
        f"LSC's errors: {fixed('lsc')}. Blind mutants: {fixed('blind')}",
        f"The level: {MENDED.lower()}. The lead over LSC does not hold, in one run",
    )
    yield (
        "[On texts](#texts), WDR detects 22% of its errors, and 98% of PWWS's",
        f"{wdr('distxplore')} and {wdr('pwws')}",
        f"No cap on changed words: {wdr('distxplore, no cap')}. Plain test errors: {wdr('plain')}",
        "The order reproduces on AG News. The gap does not hold with our mutations; the paper names none",
    )


def outcomes():
    papers = {"Demir": demir, "Zhang": zhang, "Berend": berend, "Chen": chen, "DistXplore": distxplore}
    body = [(paper, *row) for paper, claims in papers.items() for row in claims()]
    return markdown(["Paper", "Its claim", "Ours", "Control", "Outcome"], body, 5)


def trials():
    body = []
    for study, varies in VARIES.items():
        runs = read(study).values()
        body.append([f"`{study}`", varies, len(runs), round(sum(run["seconds"] for run in runs) / 60)])
    return markdown(["Under `benchmarks`", "Each trial has its own", "Trials", "CPU minutes in all"], body, 2)


TABLES = (outcomes, trials)

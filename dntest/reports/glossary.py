"""What the words in a report mean."""

from collections.abc import Iterable

from dntest.reports.tables import Table

WORDS = {
    "Gate": "A condition that the model must meet. The verdict is the worst outcome of all gates and checks.",
    "Baseline": "The earlier model that this one must not be worse than.",
    "Case": "One input, with its label if that is known.",
    "Suite": "A named set of cases: the test data, or the cases that one generator made.",
    "Source": "The test input from which a generated case was made.",
    "Slice": "A part of a suite, such as one camera's images or the dark ones.",
    "Newly broken": "A case on which the baseline was right, or made fewer mistakes, and this model is wrong.",
    "Drop [bounds]": "How much worse this model is than the baseline, and where the true drop likely lies.",
    "Since the anchor": "The drop since an older baseline, which is kept so that small weekly drops cannot add up.",
    "Kept": "The cases that count, because no filter set them aside as unrealistic.",
    "Labelled": "The cases that have a label. Errors and accuracy count only these.",
    "Robustness": "The share of sources on which the model is right, and stays right on the cases made from them.",
    "Judged": "A source is judged if the run shows whether the model holds on it.",
    "Unjudged": "Sources that show nothing, because their cases were filtered out or an attack could not move them.",
    "Black-box errors": "Sources that an attack left standing, and noise or another model's attack broke.",
    "Member": "One of the extra predictions, or opinions, from which a ranking estimates doubt.",
    "APFD": "How early a ranking finds the errors. A random order scores 0.5, and a perfect one the ceiling.",
    "RAUC": "How many errors a ranking finds within its first cases, where a perfect order scores 1.",
    "ece": "Expected calibration error: how far the model's confidence lies from its accuracy.",
    "negative_flip_rate": "The share of cases on which the baseline was right, and this model is wrong.",
    "map": "Mean average precision: how well detections match the objects, over all scores and classes.",
    "miou": "Mean intersection over union: how well the predicted regions cover the true ones, over the classes.",
}
IN_TABLES = (
    "Drop [bounds]",
    "Since the anchor",
    "Kept",
    "Labelled",
    "Robustness",
    "Unjudged",
    "Black-box errors",
    "APFD",
    "map",
    "miou",
    "ece",
    "negative_flip_rate",
)


def legend(tables: Iterable[Table]) -> list[str]:
    """Return a sentence on each column of these tables that a newcomer would not know."""
    titles = {
        word.strip()
        for table in tables
        if table
        for word in (
            *table.columns,
            *table.title.strip(")").split("("),
            *(row[0] for row in table.cells if "Metric" in table.columns[:1]),
        )
    }
    return [f"{word}: {WORDS[word]}" for word in IN_TABLES if word in titles]

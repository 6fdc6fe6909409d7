"""How well `label_doubt` ranks the known wrong labels of MNIST and CIFAR-10, beside cleanlab."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from cleanlab.rank import get_label_quality_ensemble_scores, get_label_quality_scores
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.verdicts.slice_data import cached
from dntest.core.arrays import softmax
from dntest.data.images import ImageModality
from dntest.evaluation.label_doubt import label_doubt
from dntest.models.config import ModelSettings
from dntest.models.loading import open_backend
from dntest.models.model import Model
from dntest.tasks import Classification

STANDARD = {"mean": [125.307, 122.95, 113.865], "std": [62.9932, 62.0887, 66.7048]}
MODELS = {
    "mnist": {
        "mnist_lenet4_distxplore.h5": "0-1",
        "mnist_lenet5_distxplore.h5": "0-1",
        "mnist_moonflower.keras": "0-1",
        "mnist_lenet1_deephunter.h5": "0-1",
    },
    "cifar10": {
        "cifar10_resnet20_epoch171.h5": STANDARD,
        "cifar10_resnet8_float.tflite": "0-255",
        "cifar10_resnet20_epoch001.h5": STANDARD,
    },
}


def logits(path, pixels, images):
    settings = ModelSettings.model_validate({"path": str(path), "pixels": pixels})
    form = ImageModality(shape=images.shape[1:])
    return Model(open_backend(settings), settings, form, images[:16], Classification()).predict(images)


def doubts(outputs, labels):
    probabilities = [softmax(one) for one in outputs]
    found = {"dntest": label_doubt(Classification(), outputs, np.arange(len(labels)), labels)}
    found["cleanlab"] = -get_label_quality_scores(labels, np.mean(probabilities, axis=0))
    if len(outputs) > 1:
        found["its ensemble"] = -get_label_quality_ensemble_scores(labels, probabilities, verbose=False)
    found["errors alone"] = np.mean([one.argmax(axis=1) != labels for one in outputs], axis=0)
    return found


def main(data: Annotated[Path, typer.Argument(help="The folder with label_errors.npz, the data and the models.")]):
    known, rows = np.load(data / "label_errors.npz"), []
    for name, models in MODELS.items():
        with np.load(data / f"{name}.npz") as arrays:
            images, labels = arrays["x_test"], arrays["y_test"].ravel().astype(int)
        images = (images if images.ndim == 4 else images[..., None]).astype(np.float32) / 255
        outputs = [
            cached(file, lambda f=file, p=pixels, x=images: logits(data / "models" / f, p, x))
            for file, pixels in models.items()
        ]
        truths = {"reviewed": np.isin(np.arange(len(labels)), known[f"{name}_wrong"])}
        if name == "cifar10":
            truths["votes"] = known["cifar10_votes"].argmax(axis=1) != labels
        for count in range(1, len(models) + 1):
            for truth, wrong in truths.items():
                found = doubts(outputs[:count], labels)
                row = {"data": name, "truth": f"{truth} ({wrong.sum()})", "models": count}
                for title, score in (("AP", average_precision_score), ("AUROC", roc_auc_score)):
                    row |= {f"{title}: {method}": score(wrong, scores) for method, scores in found.items()}
                draws = np.random.default_rng(0).integers(len(labels), size=(200, len(labels)))
                leads = [
                    np.subtract(
                        *(average_precision_score(wrong[own], found[one][own]) for one in ("dntest", "cleanlab"))
                    )
                    for own in draws
                ]
                rows.append(row | {"standard error of the lead in AP": np.std(leads)})
    print(pd.DataFrame(rows).to_string(float_format="{:.4f}".format, index=False))


if __name__ == "__main__":
    typer.run(main)

"""Word-level differential reactions (Mosca et al. 2022): an attacked text's prediction hangs on a few words.

The detector is scikit-learn's gradient boosting, at the size of the authors' XGBoost model.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from dntest.core.arrays import Array, Fitted, Inputs, Mask, Scores
from dntest.core.config import Count
from dntest.core.errors import DntestError
from dntest.data.formats.thesaurus import read_thesaurus
from dntest.data.texts import MAX_WORDS
from dntest.methods.context import Context
from dntest.methods.defences.base import Defence, adversarial_samples, correct_samples
from dntest.methods.generators.text.pwws import Pwws, PwwsSettings
from dntest.methods.word_masking import predict_masked


class Wdr(PwwsSettings, Defence):
    """Flags a text by how the logits react to masking each word. It is trained on PWWS attacks on training texts."""

    method: Literal["wdr"] = "wdr"
    takes = ("texts",)

    examples: Count = 1000
    """Number of training texts to attack."""

    def fit(self, context: Context) -> Fitted:
        clean = correct_samples(self.examples, context)
        attack = Pwws(synonyms=self.synonyms, changed=self.changed, candidates=self.candidates)
        adversarial = adversarial_samples(attack, clean, replace(context, fitted=read_thesaurus(self.synonyms)))
        if not len(adversarial):
            raise DntestError("PWWS broke no training text, so there is nothing to learn from. Raise `changed`.")
        return {
            "clean": wdr_features(clean.read(np.arange(len(clean))), context),
            "attacked": wdr_features(adversarial, context),
        }

    def restore(self, fitted: Fitted, context: Context) -> Any:
        """Train the detector on the stored features.

        Trees cannot be stored without pickling, and are quick to refit.
        """
        from sklearn.ensemble import GradientBoostingClassifier

        sizes = np.array([len(fitted["clean"]), len(fitted["attacked"])])
        trees = GradientBoostingClassifier(n_estimators=29, max_depth=3, learning_rate=0.34, random_state=0)
        features = np.vstack([fitted["clean"], fitted["attacked"]])
        return trees.fit(features, np.repeat([0, 1], sizes), sample_weight=np.repeat(sizes.mean() / sizes, sizes))

    def score(self, inputs: Inputs, context: Context) -> Scores:
        return np.asarray(context.fitted.decision_function(wdr_features(inputs, context)) if len(inputs) else [])

    def flags(self, scores: Scores, context: Context) -> Mask:
        return scores > 0


def wdr_features(texts: Inputs, context: Context) -> Array:
    """Return the predicted class's logit margin with each word masked. A negative margin is a changed prediction.

    Words are ordered by how far masking them lowers that class's logit, largest drop first.
    """
    features = np.zeros((len(texts), MAX_WORDS), dtype=np.float32)
    predicted = context.task.predictions(context.model.predict(texts))
    for i, outputs in enumerate(predict_masked(texts, context)):
        logit = outputs[:, predicted[i]]
        margins = logit - np.delete(outputs, predicted[i], axis=1).max(axis=1)
        features[i, : len(logit)] = margins[np.argsort(logit, kind="stable")]
    return features

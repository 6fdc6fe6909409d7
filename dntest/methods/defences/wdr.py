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
    """Flags a text by how the model reacts to losing each word. It learns from training texts that PWWS has broken."""

    method: Literal["wdr"] = "wdr"
    takes = ("texts",)

    examples: Count = 1000
    """The training texts that are attacked."""

    def fit(self, context: Context) -> Fitted:
        clean = correct_samples(self.examples, context)
        attack = Pwws(synonyms=self.synonyms, changed=self.changed, candidates=self.candidates)
        broken = adversarial_samples(attack, clean, replace(context, fitted=read_thesaurus(self.synonyms)))
        if not len(broken):
            raise DntestError("PWWS broke no training text, so there is nothing to learn from. Raise `changed`.")
        return {
            "clean": wdr_features(clean.read(np.arange(len(clean))), context),
            "attacked": wdr_features(broken, context),
        }

    def restore(self, fitted: Fitted, context: Context) -> Any:
        """Trees cannot be stored without pickling, and these take a moment to grow again."""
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
    """The prediction's lead without each word, from the word that lowers its logit most. Negative is a flip."""
    found = np.zeros((len(texts), MAX_WORDS), dtype=np.float32)
    predicted = context.task.predictions(context.model.predict(texts))
    for at, outputs in enumerate(predict_masked(texts, context)):
        own = outputs[:, predicted[at]]
        leads = own - np.delete(outputs, predicted[at], axis=1).max(axis=1)
        found[at, : len(own)] = leads[np.argsort(own, kind="stable")]
    return found

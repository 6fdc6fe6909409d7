"""A Hugging Face classifier, for `model.load`. It needs `torch` and `transformers`."""

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def load():
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSequenceClassification.from_pretrained(NAME)

    @torch.inference_mode()
    def logits(texts):
        distinct, places = np.unique(texts, return_inverse=True)  # A search asks about many texts twice.
        tokens = tokenizer(distinct.tolist(), padding=True, truncation=True, return_tensors="pt")
        return model(**tokens).logits.numpy()[places]

    return logits

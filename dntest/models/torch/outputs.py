"""Reducing what a PyTorch module returns to one tensor, without cutting its gradients."""

from collections.abc import Mapping
from typing import Any

import torch

from dntest.core.errors import DntestError
from dntest.models.detections import KEYS, are_detections, no_detections, require_keys


def as_tensor(found: Any, module: Any, size: tuple[int, int], max_detections: int) -> Any:
    """Return a tensor as it is, or read torchvision's or Hugging Face's outputs on images of this height and width."""
    if getattr(found, "pred_boxes", None) is not None:
        if not hasattr(module, "config"):
            raise DntestError("a Hugging Face detector cannot be read without its `config`. Give its folder as `path`.")
        found = _query_detections(found, size, module.config.num_labels, max_detections)
    if isinstance(found, Mapping) and "out" in found:
        return found["out"]
    if are_detections(found):
        return torch.stack([_padded(one, max_detections) for one in found])
    if not torch.is_tensor(outputs := getattr(found, "logits", found)):
        raise DntestError(f"the module gives a {type(outputs).__name__}, and dntest judges one tensor. Wrap it.")
    return outputs


def _padded(found: Mapping[str, Any], limit: int) -> Any:
    require_keys(found)
    boxes, scores, labels = (torch.as_tensor(found[key]).float() for key in KEYS)
    rows = torch.column_stack([boxes.reshape(-1, 4), scores, labels.to(scores)])
    rows = rows[scores.argsort(descending=True, stable=True)[:limit]]
    return torch.cat([rows, torch.tensor(no_detections(1, limit)[0, len(rows) :]).to(rows)])


def _query_detections(found: Any, size: tuple[int, int], classes: int, limit: int) -> list[dict[str, Any]]:
    """Return the detections of a DETR-like model, as its Hugging Face processor would."""
    logits, (centres, sides) = found.logits.float(), found.pred_boxes.float().split(2, dim=-1)
    boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1) * centres.new_tensor(size[::-1] * 2)
    if logits.shape[-1] > classes:  # The last class stands for no object, and each query gives its best other one.
        scores, labels = logits.softmax(dim=-1)[..., :-1].max(dim=-1)
    else:
        scores, places = logits.sigmoid().flatten(1).topk(min(limit, logits[0].numel()))
        boxes, labels = boxes.take_along_dim((places // classes)[..., None], dim=1), places % classes
    return [dict(zip(KEYS, one, strict=True)) for one in zip(boxes, scores, labels, strict=True)]

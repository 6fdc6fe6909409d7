"""Semantic segmentation: masks, how a segmenter's outputs become them, and mIoU."""

from dntest.tasks.segmentation.task import Segmentation

__all__ = ["Segmentation"]

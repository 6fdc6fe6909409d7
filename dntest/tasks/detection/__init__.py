"""Object detection: boxes, how a detector's outputs become them, how they are matched, and mAP."""

from dntest.tasks.detection.task import Detection

__all__ = ["Detection"]

"""Explainers show what in an input drove a prediction."""

from dntest.explainers.base import Explainer
from dntest.explainers.cams import GradCam, GradCamPlusPlus, ScoreCam
from dntest.explainers.occlusion import WordOcclusion
from dntest.method import by_name

EXPLAINERS: dict[str, type[Explainer]] = by_name(GradCam, GradCamPlusPlus, ScoreCam, WordOcclusion)

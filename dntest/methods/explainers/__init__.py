"""Explainers show what in an input drove a prediction."""

from dntest.core.config import by_name
from dntest.methods.explainers.base import Explainer
from dntest.methods.explainers.gradcam import GradCam, GradCamPlusPlus, ScoreCam
from dntest.methods.explainers.occlusion import Occlusion
from dntest.methods.explainers.word_occlusion import WordOcclusion

EXPLAINERS: dict[str, type[Explainer]] = by_name(GradCam, GradCamPlusPlus, ScoreCam, Occlusion, WordOcclusion)

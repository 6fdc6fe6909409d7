"""Filters drop the cases that are unlike the training data."""

from dntest.filters.base import Filter
from dntest.filters.deepsvdd import DeepSvdd
from dntest.filters.exposure import OutlierExposure
from dntest.filters.features import DeepKnn, Energy, Mahalanobis
from dntest.filters.pixelcnn import PixelCnn
from dntest.filters.vae import Vae
from dntest.method import by_name

FILTERS: dict[str, type[Filter]] = by_name(Vae, DeepKnn, DeepSvdd, PixelCnn, Mahalanobis, Energy, OutlierExposure)

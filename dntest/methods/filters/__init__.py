"""Filters drop the cases that are unlike the training data."""

from dntest.core.config import by_name
from dntest.methods.filters.base import Filter
from dntest.methods.filters.deepknn import DeepKnn
from dntest.methods.filters.deepsvdd import DeepSvdd
from dntest.methods.filters.encoder import Encoder
from dntest.methods.filters.energy import Energy
from dntest.methods.filters.mahalanobis import Mahalanobis
from dntest.methods.filters.outlier_exposure import OutlierExposure
from dntest.methods.filters.pixelcnn import PixelCnn
from dntest.methods.filters.vae import Vae

FILTERS: dict[str, type[Filter]] = by_name(
    Encoder, Vae, DeepKnn, DeepSvdd, PixelCnn, Mahalanobis, Energy, OutlierExposure
)

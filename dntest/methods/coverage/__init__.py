"""Coverage criteria measure how much of a model's behaviour a set of inputs has shown."""

from dntest.core.config import by_name
from dntest.methods.coverage.base import Criterion
from dntest.methods.coverage.neurons import Kmnc, Nbc, Nc, Snac, Tknc
from dntest.methods.coverage.ngtc import Ngtc
from dntest.methods.coverage.surprise import Dsc, Lsc

CRITERIA: dict[str, type[Criterion]] = by_name(Nc, Kmnc, Nbc, Snac, Tknc, Lsc, Dsc, Ngtc)

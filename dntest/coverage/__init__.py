"""Coverage criteria measure how much of a model's behaviour a set of inputs has shown."""

from dntest.coverage.base import Criterion
from dntest.coverage.neurons import Kmnc, Nbc, Nc, Snac, Tknc
from dntest.coverage.states import Ngtc
from dntest.coverage.surprise import Dsc, Lsc
from dntest.method import by_name

CRITERIA: dict[str, type[Criterion]] = by_name(Nc, Kmnc, Nbc, Snac, Tknc, Lsc, Dsc, Ngtc)

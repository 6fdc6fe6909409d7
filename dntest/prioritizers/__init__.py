"""Prioritizers put the likeliest errors first, without seeing labels."""

from dntest.method import by_name
from dntest.prioritizers.base import Prioritizer
from dntest.prioritizers.dissent import Dissent
from dntest.prioritizers.mcp import Mcp
from dntest.prioritizers.random import Random
from dntest.prioritizers.spread import Spread
from dntest.prioritizers.surprise import Dsa, Lsa
from dntest.prioritizers.uncertainty import DeepGini, Entropy, LeastConfidence, Margin

PRIORITIZERS: dict[str, type[Prioritizer]] = by_name(
    Random, Entropy, LeastConfidence, Margin, DeepGini, Mcp, Lsa, Dsa, Dissent, Spread
)

"""Prioritizers put the likeliest errors first, without seeing labels."""

from dntest.core.config import by_name
from dntest.methods.prioritizers.base import Prioritizer
from dntest.methods.prioritizers.dissent import Dissent
from dntest.methods.prioritizers.mcp import Mcp
from dntest.methods.prioritizers.random import Random
from dntest.methods.prioritizers.spread import Spread
from dntest.methods.prioritizers.surprise import Dsa, Lsa
from dntest.methods.prioritizers.uncertainty import DeepGini, Entropy, LeastConfidence, Margin

PRIORITIZERS: dict[str, type[Prioritizer]] = by_name(
    Random, Entropy, LeastConfidence, Margin, DeepGini, Mcp, Lsa, Dsa, Dissent, Spread
)

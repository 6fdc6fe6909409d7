"""Defences detect adversarial inputs at run time. An error that evades them is the more serious."""

from dntest.core.config import by_name
from dntest.methods.defences.a2d import A2d
from dntest.methods.defences.base import Defence
from dntest.methods.defences.dissector import Dissector
from dntest.methods.defences.wdr import Wdr

DEFENCES: dict[str, type[Defence]] = by_name(Dissector, A2d, Wdr)

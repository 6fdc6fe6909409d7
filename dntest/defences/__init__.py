"""Defences detect bad inputs at run time. An error that they miss is a strong one."""

from dntest.defences.a2d import A2d
from dntest.defences.base import Defence
from dntest.defences.dissector import Dissector
from dntest.defences.wdr import Wdr
from dntest.method import by_name

DEFENCES: dict[str, type[Defence]] = by_name(Dissector, A2d, Wdr)

"""Generators for texts."""

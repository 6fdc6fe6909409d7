"""Generators that draw their cases from a generative model."""

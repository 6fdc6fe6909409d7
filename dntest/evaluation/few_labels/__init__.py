"""Deciding a gate on inputs that lack labels, from a few labels where the two models disagree."""

"""Attacks that follow the gradient within a budget. Register a new one in `generators/__init__.py`."""

"""Test neural networks inside a DVC pipeline.

The public Python surface is `dntest.plugin` and `dntest.testing`; every other module is internal.
"""

__version__ = "0.4.0"

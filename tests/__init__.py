"""A package, since a dependency installs one called `tests` that would otherwise hide this folder."""

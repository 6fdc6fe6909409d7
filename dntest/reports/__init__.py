"""Render a run's results for a terminal, a pull request, a CI server, `dvc plots` and a browser."""

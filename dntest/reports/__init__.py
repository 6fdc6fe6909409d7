"""One result, told to a terminal, a pull request, a CI server, `dvc plots` and a browser."""

"""The logic of the commands other than `run`, with one module or package for each."""

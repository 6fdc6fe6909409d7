"""Finding the slices on which a model got worse: the search, the allowance for the seed, and each slice's name."""

"""What changed in the training data since the baseline, and which of those changes caused a regression."""

"""Fuzzers and other searches, which give any number of cases for each source."""

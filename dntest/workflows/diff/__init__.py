"""`dntest diff`: what the changes since a Git revision do to the testing."""

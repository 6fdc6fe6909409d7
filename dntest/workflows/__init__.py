"""What each command does beside a run: one module or package for each."""

"""`dntest init`: from a model and its data to a first spec."""

"""Everything that a spec can name with `method:`. A method sees NumPy arrays and one `Model`."""

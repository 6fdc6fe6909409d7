"""Loading and running the user's models, behind one `Model`."""

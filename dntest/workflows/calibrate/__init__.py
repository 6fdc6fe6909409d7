"""`dntest calibrate`: retrain with other seeds, and size the gates by what those do."""

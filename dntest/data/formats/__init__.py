"""One module for each file format that users keep their data in."""

"""The code of each step. A step reads earlier artifacts, and writes into the empty folder that it is given."""

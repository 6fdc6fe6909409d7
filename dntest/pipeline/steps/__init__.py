"""What each step does. A step reads from a workspace, and writes into the empty folder that it is given."""

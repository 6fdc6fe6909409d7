"""The spec: YAML with line numbers, and the models that validate it."""

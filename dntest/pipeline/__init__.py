"""From a spec to steps, and from steps to DVC stages or to one process."""

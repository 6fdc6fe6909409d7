"""The steps as DVC stages, and the gate in the user's own `dvc.yaml`."""

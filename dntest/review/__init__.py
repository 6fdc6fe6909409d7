"""What Git knows about a spec: how it changed, and how its gates fared."""

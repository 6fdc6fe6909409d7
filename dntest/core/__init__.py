"""What every other package builds on: errors, arrays, files, settings, seeding and the console."""

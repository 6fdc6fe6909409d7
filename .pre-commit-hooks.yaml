# Both use the dntest of your own environment, since its version is part of the stages.
# Both run on every commit and find the specs themselves: an edit to a plugin or a CSV can outdate the stages too.
- id: dntest-validate
  name: dntest validate
  entry: dntest validate
  language: system
  always_run: true
  pass_filenames: false
- id: dntest-sync
  name: dntest sync --check
  entry: dntest sync --check
  language: system
  always_run: true
  pass_filenames: false

# Both use the dntest of your own environment, since its version is part of the stages.
- id: dntest-validate
  name: dntest validate
  entry: dntest validate
  language: system
  files: ^specs/.*\.ya?ml$
- id: dntest-sync
  name: dntest sync --check
  entry: dntest sync --check
  language: system
  files: ^specs/.*\.ya?ml$

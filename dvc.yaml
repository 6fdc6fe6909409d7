# An example of a team's own pipeline. `dntest sync --attach` wrote the last stage.
stages:
  prepare:
    cmd: python example/prepare.py
    deps:
      - example/prepare.py
    params:
      - data
    outs:
      - data/train.npz
      - data/test.npz
  train:
    cmd: python example/train.py
    deps:
      - example/train.py
      - data/train.npz
    params:
      - train
    outs:
      - models/classifier.keras
  dntest-digits:
    cmd: dntest gate specs/digits.yaml
    deps:
      - data/test.npz  # dntest
      - data/train.npz  # dntest
      - models/classifier.keras  # dntest
      - results/digits/verdict.json  # dntest
    params:
      - specs/digits.yaml:
    outs:
      - results/digits/passed.json:
          cache: false
    always_changed: true

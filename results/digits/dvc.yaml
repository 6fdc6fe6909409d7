# Written by `dntest sync`. Edit the spec, not this file.
stages:
  plan:
    cmd: dntest step specs/digits.yaml plan --release 0.4.0 --reads 96093953
    wdir: ../..
    params:
      - specs/digits.yaml:
    outs:
      - results/digits/stages/plan
    always_changed: true
  check:
    cmd: dntest step specs/digits.yaml check --release 0.4.0 --reads 607c4320
    wdir: ../..
    deps:
      - data/test.npz
      - data/train.npz
      - results/digits/stages/plan/ready
    params:
      - specs/digits.yaml:
          - data
    outs:
      - results/digits/stages/check
  preflight:
    cmd: dntest step specs/digits.yaml preflight --release 0.4.0 --reads 995fa694
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/check/train
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
    params:
      - specs/digits.yaml:
          - explainers.gradcam.method
          - explainers.gradcam_pp.method
          - explainers.scorecam.method
          - filters.familiar.method
          - generators.attacked.method
          - model
          - prioritizers.dissent.using
          - prioritizers.ensemble.using
          - prioritizers.flipout.using
          - slices.looks.method
          - uncertainty
    outs:
      - results/digits/stages/preflight
  fit-filter-familiar:
    cmd: dntest step specs/digits.yaml fit-filter-familiar --release 0.4.0 --reads 2fc5c2a9
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/train
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - filters.familiar.method
          - model
          - seed
    outs:
      - results/digits/stages/fit-filter-familiar
  fit-ensemble:
    cmd: dntest step specs/digits.yaml fit-ensemble --release 0.4.0 --reads b7e5ba12
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/train
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - model
          - seed
          - uncertainty.ensemble
    outs:
      - results/digits/stages/fit-ensemble
  fit-flipout:
    cmd: dntest step specs/digits.yaml fit-flipout --release 0.4.0 --reads 832a67f0
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/train
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - model
          - seed
          - uncertainty.flipout
    outs:
      - results/digits/stages/fit-flipout
  generate-turned:
    cmd: dntest step specs/digits.yaml generate-turned --release 0.4.0 --reads 867edfec
    wdir: ../..
    deps:
      - results/digits/stages/check/test
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - generators.turned
          - seed
    outs:
      - results/digits/stages/generate-turned
  generate-shifted:
    cmd: dntest step specs/digits.yaml generate-shifted --release 0.4.0 --reads 315e478a
    wdir: ../..
    deps:
      - results/digits/stages/check/test
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - generators.shifted
          - seed
    outs:
      - results/digits/stages/generate-shifted
  generate-attacked:
    cmd: dntest step specs/digits.yaml generate-attacked --release 0.4.0 --reads 49106ce7
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - generators.attacked
          - model
          - seed
    outs:
      - results/digits/stages/generate-attacked
  predict:
    cmd: dntest step specs/digits.yaml predict --release 0.4.0 --reads 68e40fae
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - filters.familiar.method
          - model
    outs:
      - results/digits/stages/predict
  black-box:
    cmd: dntest step specs/digits.yaml black-box --release 0.4.0 --reads 073f247e
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/predict
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - generators.attacked
          - model
          - seed
    outs:
      - results/digits/stages/black-box
  filter-familiar:
    cmd: dntest step specs/digits.yaml filter-familiar --release 0.4.0 --reads 022d87f3
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/check/train
      - results/digits/stages/fit-filter-familiar
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/predict
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - filters.familiar.method
          - model
          - seed
    outs:
      - results/digits/stages/filter-familiar
  prioritize:
    cmd: dntest step specs/digits.yaml prioritize --release 0.4.0 --reads 636852da
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/fit-ensemble
      - results/digits/stages/fit-flipout
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/predict
      - results/digits/stages/preflight/info.json
    params:
      - specs/digits.yaml:
          - model
          - prioritizers.chance
          - prioritizers.dissent
          - prioritizers.ensemble
          - prioritizers.flipout
          - prioritizers.gini
          - seed
          - uncertainty.ensemble
          - uncertainty.flipout
    outs:
      - results/digits/stages/prioritize
  tabulate:
    cmd: dntest step specs/digits.yaml tabulate --release 0.4.0 --reads c43410c2
    wdir: ../..
    deps:
      - results/digits/stages/black-box
      - results/digits/stages/check/test
      - results/digits/stages/filter-familiar
      - results/digits/stages/fit-filter-familiar
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/ready
      - results/digits/stages/predict
      - results/digits/stages/preflight/info.json
      - results/digits/stages/prioritize
    params:
      - specs/digits.yaml:
          - filters
    outs:
      - results/digits/stages/tabulate
  properties:
    cmd: dntest step specs/digits.yaml properties --release 0.4.0 --reads bd5a74d0
    wdir: ../..
    deps:
      - results/digits/stages/check/test
      - results/digits/stages/check/train
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
    outs:
      - results/digits/stages/properties
  slice:
    cmd: dntest step specs/digits.yaml slice --release 0.4.0 --reads 1cc741ec
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/black-box
      - results/digits/stages/check/test
      - results/digits/stages/check/train
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/predict
      - results/digits/stages/preflight/info.json
      - results/digits/stages/properties
      - results/digits/stages/tabulate
    params:
      - specs/digits.yaml:
          - filters
          - generators
          - model
          - seed
          - slices
          - slices.looks
    outs:
      - results/digits/stages/slice
  explain:
    cmd: dntest step specs/digits.yaml explain --release 0.4.0 --reads 0631354f
    wdir: ../..
    deps:
      - models/classifier.keras
      - results/digits/stages/check/test
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/plan/libraries.json
      - results/digits/stages/plan/ready
      - results/digits/stages/preflight/info.json
      - results/digits/stages/tabulate
    params:
      - specs/digits.yaml:
          - explainers
          - explainers.gradcam
          - explainers.gradcam_pp
          - explainers.scorecam
          - model
          - seed
    outs:
      - results/digits/stages/explain
  report:
    cmd: dntest step specs/digits.yaml report --release 0.4.0 --reads 4b6874ba
    wdir: ../..
    deps:
      - results/digits/stages/black-box
      - results/digits/stages/check
      - results/digits/stages/explain
      - results/digits/stages/filter-familiar
      - results/digits/stages/fit-ensemble
      - results/digits/stages/fit-filter-familiar
      - results/digits/stages/fit-flipout
      - results/digits/stages/generate-attacked
      - results/digits/stages/generate-shifted
      - results/digits/stages/generate-turned
      - results/digits/stages/predict
      - results/digits/stages/preflight
      - results/digits/stages/prioritize
      - results/digits/stages/properties
      - results/digits/stages/slice
      - results/digits/stages/tabulate
    params:
      - specs/digits.yaml:
    outs:
      - results/digits/cases.parquet
      - results/digits/junit.xml
      - results/digits/plots/curves.csv
      - results/digits/plots/detection.csv
      - results/digits/plots/figures
      - results/digits/plots/suites.csv
      - results/digits/report.html
      - results/digits/slices.json
      - results/digits/summary.md:
          cache: false
      - results/digits/verdict.json:
          cache: false
    metrics:
      - results/digits/metrics.json:
          cache: false
plots:
  - plots/figures
  - plots/suites.csv:
      template: bar_horizontal
      x: value
      y: figure
      title: Suites
  - plots/detection.csv:
      template: linear
      title: Fault detection
      x: share inspected
      y:
        - chance
        - dissent
        - ensemble
        - flipout
        - gini
      y_label: share of errors found

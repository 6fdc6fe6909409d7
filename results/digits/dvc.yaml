# Written by `dntest sync`. Edit the spec, not this file.
stages:
  data:
    cmd: dntest step specs/digits.yaml data
    wdir: ../..
    deps:
      - data/test.npz
      - data/train.npz
      - models/classifier.keras
    params:
      - specs/digits.yaml:
          - data
          - explainers
          - filters
          - generators
          - model
          - prioritizers
          - slices
          - uncertainty
    outs:
      - results/digits/stages/data:
          persist: true
    always_changed: true
  generate:
    cmd: dntest step specs/digits.yaml generate
    wdir: ../..
    deps:
      - results/digits/stages/data
    params:
      - specs/digits.yaml:
          - filters
          - generators
          - seed
          - uncertainty
    outs:
      - results/digits/stages/generate:
          persist: true
  predict:
    cmd: dntest step specs/digits.yaml predict
    wdir: ../..
    deps:
      - results/digits/stages/data
      - results/digits/stages/generate
    params:
      - specs/digits.yaml:
          - generators
          - seed
    outs:
      - results/digits/stages/predict:
          persist: true
  filter:
    cmd: dntest step specs/digits.yaml filter
    wdir: ../..
    deps:
      - results/digits/stages/data
      - results/digits/stages/generate
      - results/digits/stages/predict
    params:
      - specs/digits.yaml:
          - filters
          - seed
    outs:
      - results/digits/stages/filter:
          persist: true
  prioritize:
    cmd: dntest step specs/digits.yaml prioritize
    wdir: ../..
    deps:
      - results/digits/stages/data
      - results/digits/stages/generate
      - results/digits/stages/predict
    params:
      - specs/digits.yaml:
          - prioritizers
          - seed
          - uncertainty
    outs:
      - results/digits/stages/prioritize:
          persist: true
  compare:
    cmd: dntest step specs/digits.yaml compare
    wdir: ../..
    deps:
      - results/digits/stages/data
      - results/digits/stages/filter
      - results/digits/stages/generate
      - results/digits/stages/predict
      - results/digits/stages/prioritize
    params:
      - specs/digits.yaml:
          - data
          - filters
          - generators
          - seed
          - slices
    outs:
      - results/digits/stages/compare:
          persist: true
  explain:
    cmd: dntest step specs/digits.yaml explain
    wdir: ../..
    deps:
      - results/digits/stages/compare
      - results/digits/stages/data
      - results/digits/stages/generate
    params:
      - specs/digits.yaml:
          - explainers
          - seed
    outs:
      - results/digits/stages/explain:
          persist: true
  report:
    cmd: dntest step specs/digits.yaml report
    wdir: ../..
    deps:
      - results/digits/stages/compare
      - results/digits/stages/data
      - results/digits/stages/explain
      - results/digits/stages/filter
      - results/digits/stages/generate
      - results/digits/stages/predict
      - results/digits/stages/prioritize
    params:
      - specs/digits.yaml:
    outs:
      - results/digits/stages/report:
          persist: true
      - results/digits/cases.parquet:
          persist: true
      - results/digits/junit.xml:
          persist: true
      - results/digits/plots/curves.csv:
          persist: true
      - results/digits/plots/detection.csv:
          persist: true
      - results/digits/plots/figures:
          persist: true
      - results/digits/plots/suites.csv:
          persist: true
      - results/digits/report.html:
          persist: true
      - results/digits/slices.json:
          persist: true
      - results/digits/summary.md:
          cache: false
          persist: true
      - results/digits/verdict.json:
          cache: false
          persist: true
    always_changed: true
    metrics:
      - results/digits/metrics.json:
          cache: false
          persist: true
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

# yaml-language-server: $schema=../schema.json
# Wang et al. on one of their LeNets. `python -m benchmarks.papers.distxplore` runs the searches and the defences, and
# `python -m benchmarks.papers.distxplore_repair` the repair.
version: 1

model: {path: models/classifier.h5, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

generators:
  distxplore: {method: distxplore, count: 300} # All 90 pairs. The paper has 1,000 sources.
  pgd: &pgd {method: pgd, target: random, epsilon: 0.3, stop_early: true, count: 300}
  bim: {<<: *pgd, method: bim}
  # The study sets each fuzzer's budget to the number of mutants that DistXplore made.
  kmnc: &fuzz {method: fuzz, criterion: kmnc, count: 300}
  nbc: {<<: *fuzz, criterion: nbc}
  lsc: &lsc {<<: *fuzz, criterion: {method: lsc, references: 5000}}

  # For retraining.
  diverse: {method: distxplore, goal: diversify, sources: train, count: 1000}
  lsc-train: {<<: *lsc, sources: train, count: 1000}

defences:
  dissector: {method: dissector, sample: 1000}
  a2d: {method: a2d, sample: 200, examples: 400}

repair:
  count: 90000
  clean: 20000
  epochs: 10
  learning_rate: 0.001
  arms:
    distxplore: {suites: diverse, only_errors: false}
    lsc: {suites: lsc-train}

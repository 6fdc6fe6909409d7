# yaml-language-server: $schema=../schema.json
# Wang et al. on one of their LeNets. `python -m benchmarks.distxplore` prepares its inputs and runs it on each.
version: 1
seed: 0

model: {path: models/classifier.h5, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

generators:
  distxplore: {method: distxplore, count: 1000} # All 90 pairs, at the paper's settings.
  pgd: &pgd {method: pgd, target: random, epsilon: 0.3, stop_early: true, count: 1000}
  bim: {<<: *pgd, method: bim}
  cw: {method: carlini_wagner, target: random, searches: 2, count: 300}
  kmnc: &fuzz {method: fuzz, criterion: kmnc, count: 1000, budget: 100000}
  nbc: {<<: *fuzz, criterion: nbc}
  lsc: &lsc {<<: *fuzz, criterion: {method: lsc, references: 10000}}

  # For retraining.
  diverse: &diverse {method: distxplore, goal: diversify, sources: train, count: 500}
  one-target: {<<: *diverse, targets: 1}
  one-interval: {<<: *diverse, intervals: 1}
  pgd-train: {<<: *pgd, sources: train, count: 2000}
  kmnc-train: {<<: *fuzz, sources: train, count: 500}
  nbc-train: {<<: *fuzz, criterion: nbc, sources: train, count: 500}
  lsc-train: {<<: *lsc, sources: train, count: 500}

groups:
  attacks: [pgd, bim, cw]
  fuzzers: [kmnc, nbc]

defences:
  dissector: {method: dissector}
  a2d: {method: a2d, sample: 500, examples: 500}

repair:
  count: 10000
  clean: 20000
  arms:
    distxplore: {suites: diverse, only_errors: false}
    one-target: {suites: one-target, only_errors: false}
    one-interval: {suites: one-interval, only_errors: false}
    distxplore-errors: {suites: diverse}
    pgd: {suites: pgd-train}
    kmnc: {suites: kmnc-train}
    nbc: {suites: nbc-train}
    lsc: {suites: lsc-train}

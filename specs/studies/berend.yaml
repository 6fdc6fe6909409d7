# yaml-language-server: $schema=../schema.json
# Berend on full MNIST. `python -m benchmarks.berend` prepares its inputs and runs it.
version: 1
seed: 0

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

filters:
  exposure: {method: outlier_exposure, outliers: data/outliers.npz, keep: 0.99, drop: false}

generators:
  nc: &nc {method: fuzz, criterion: {method: nc, threshold: 0.75}, queue: deeptest, count: 1000, budget: 100000}
  nc-guided: {<<: *nc, guide: {filter: exposure}}
  kmnc: &kmnc {method: fuzz, criterion: kmnc, queue: deephunter, count: 1000, budget: 100000}
  kmnc-guided: {<<: *kmnc, guide: {filter: exposure}}
  nc-train: {<<: *nc, sources: train, count: 5000, budget: 300000}
  kmnc-train: {<<: *kmnc, sources: train, count: 5000, budget: 300000}

groups:
  unguided: [nc, kmnc]

repair:
  filter: exposure
  count: 10000
  held_out: 1000
  arms:
    random: {suites: &made [nc-train, kmnc-train]}
    inside: {suites: *made, choose: in_distribution}
    outside: {suites: *made, choose: out_of_distribution}

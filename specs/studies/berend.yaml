# yaml-language-server: $schema=../schema.json
# Berend on MNIST. `python -m benchmarks.papers.berend` runs these methods, and each search under the filter's guidance too.
version: 1

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

filters:
  exposure: {method: outlier_exposure, outliers: data/outliers.npz, keep: 0.99, drop: false}

generators:
  nc: &nc {method: fuzz, criterion: {method: nc, threshold: 0.75}, queue: deeptest, count: 200, budget: 20000}
  kmnc: &kmnc {method: fuzz, criterion: kmnc, queue: deephunter, count: 200, budget: 20000}
  # For retraining.
  nc-train: {<<: *nc, sources: train, count: 5000, budget: 150000}
  kmnc-train: {<<: *kmnc, sources: train, count: 5000, budget: 100000}

repair:
  filter: exposure
  count: 5000
  clean: 10000
  arms:
    random: {suites: &made [nc-train, kmnc-train]}
    inside: {suites: *made, choose: in_distribution}
    outside: {suites: *made, choose: out_of_distribution}

# yaml-language-server: $schema=../schema.json
# Berend's Table I on a CIFAR-10 ResNet-20. `python -m benchmarks.berend` prepares its inputs and runs it.
version: 1
seed: 0

model:
  path: models/classifier.h5
  pixels: {mean: [125.307, 122.95, 113.865], std: [62.9932, 62.0887, 66.7048]}
data: {train: data/cifar10.npz, test: data/cifar10.npz}

filters:
  exposure: {method: outlier_exposure, outliers: data/svhn.npz, epochs: 1, learning_rate: 0.0001, drop: false}

generators:
  nc: &nc {method: fuzz, criterion: {method: nc, threshold: 0.75}, queue: deeptest, count: 200, budget: 10000}
  nc-guided: {<<: *nc, guide: {filter: exposure}}
  kmnc: &kmnc {method: fuzz, criterion: kmnc, queue: deephunter, count: 200, budget: 10000}
  kmnc-guided: {<<: *kmnc, guide: {filter: exposure}}

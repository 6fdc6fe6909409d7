# yaml-language-server: $schema=../schema.json
# Berend's Table I on a CIFAR-10 ResNet-20. `python -m benchmarks.papers.berend_cifar` runs these methods.
version: 1

model:
  path: models/classifier.h5
  pixels: {mean: [125.307, 122.95, 113.865], std: [62.9932, 62.0887, 66.7048]}
data: {train: data/cifar10.npz, test: data/cifar10.npz}

filters:
  svhn: &exposure
    {method: outlier_exposure, outliers: data/svhn.npz, examples: 2000, epochs: 1, batch_size: 64, learning_rate: 0.0003, drop: false}
  # Outlier Exposure was published with varied photographs as its outliers.
  cifar100: {<<: *exposure, outliers: data/cifar100.npz, examples: 6000}

generators:
  nc: {method: fuzz, criterion: {method: nc, threshold: 0.75}, queue: deeptest, count: 40, budget: 4000}
  kmnc: {method: fuzz, criterion: kmnc, queue: deephunter, count: 40, budget: 4000}

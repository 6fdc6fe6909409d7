# yaml-language-server: $schema=../schema.json
# Chen et al. on MNIST. `python -m benchmarks.chen` runs it on each LeNet, with that model's own `distance`.
version: 1
seed: 0

model: {path: models/classifier.h5, pixels: 0-1}
data: {test: data/test.npz}

generators:
  original: {method: original, count: 2000}
  control: {method: original, count: 4000}
  steps-3: {method: boundary_augmentation, count: 2000, step_size: 3}
  steps-5: {method: boundary_augmentation, count: 2000, step_size: 5}
  steps-10: {method: boundary_augmentation, count: 2000, step_size: 10}

coverage:
  states: {method: ngtc, distance: 1.0}

# yaml-language-server: $schema=../schema.json
# Chen et al. on MNIST. `python -m benchmarks.papers.chen` runs these on each LeNet, with that model's own `distance`.
version: 1

model: {path: models/classifier.h5, pixels: 0-1}
data: {test: data/test.npz}

generators:
  original: {method: original, count: 2000}
  steps-3: {method: boundary_augmentation, count: 2000, step_size: 3}
  steps-5: {method: boundary_augmentation, count: 2000, step_size: 5}
  steps-10: {method: boundary_augmentation, count: 2000, step_size: 10}
  # The controls. The study adds the originals to the last two, so that every suite has about 4,000 cases.
  more: {method: original, count: 4000}
  deepfool: {method: deepfool, count: 2000}
  noise: {method: noise, count: 2000}

coverage:
  states: {method: ngtc, distance: 1}

# yaml-language-server: $schema=schema.json
# The example's model against a baseline. `make demo-regression` runs this in a copy of the example.
version: 1

model:
  path: models/classifier.keras
  pixels: 0-1
baseline:
  path: baselines/classifier.keras
  first_run: true

data:
  train: data/train.npz
  test: data/test.npz

generators:
  turned: {method: rotation, degrees: 20}

slices:
  looks: {method: properties}
  similar: {method: embedding}

explainers:
  where: {method: gradcam, top: 12}

gates:
  overall: {suite: test, metric: accuracy, min: 0.9, max_drop: 0.04, class_max_drop: 0.1}
  anywhere: {suite: test, metric: accuracy, slices: [looks, similar], max_drop: 0.05}
  turning: {suite: turned, metric: robustness, max_drop: 0.05}

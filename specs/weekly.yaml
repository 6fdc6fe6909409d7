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
  test: data/test.npz

generators:
  turned: {method: rotation, degrees: 20}
  attacked: {method: pgd, epsilon: 0.05, steps: 10, count: 500}

explainers:
  where: {method: gradcam, top: 12}

gates:
  clean: {suite: test, metric: accuracy, min: 0.9, max_drop: 0.01, per_class: true}
  turning: {suite: turned, metric: robustness, min: 0.85, max_drop: 0.02}
  attack: {suite: attacked, metric: robustness, max_drop: 0.05}

version: 1
model:
  path: model.json
  load: bands:load
  pixels: 0-255
  outputs: logits
  classes:
  - left
  - middle
  - right
data:
  train:
    path: train.npy
    labels: train-labels.npy
  test:
    path: test.npy
    labels: test-labels.npy
baseline:
  path: baselines/model.json
  first_run: true
generators:
  noisy:
    method: noise
    count: 30
  live:
    method: collected
    path: live.npy
  pinned:
    method: collected
    path: regressions/check/cases.csv
prioritizers:
  doubt:
    method: margin
gates:
  clean:
    min: 0.8
    max_drop: 0.1
  pinned:
    suite: pinned
    metric: errors
    cases: all
    max: 3
labels: labels/check.csv

version: 1
model:
  path: linear.npy
  load: toys:load_linear
  pixels: 0-1
  classes:
  - a
  - b
  - c
  - d
  - e
  - f
  - g
  - h
  - i
  - j
data:
  train: train.npz
  test: test.npz
baseline:
  path: baselines/linear.npy
  first_run: true
generators:
  turned:
    method: rotation
    count: 100
  live:
    method: collected
    path: live.npz
prioritizers:
  doubt:
    method: dissent
gates:
  clean:
    min: 0.5
    max_drop: 0.02
    per_class: true

labels: labels/check.csv

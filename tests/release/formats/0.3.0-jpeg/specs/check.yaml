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
  test: photos/test.csv
baseline:
  path: baselines/model.json
  first_run: true
  anchor: baselines/anchor.json
generators:
  live:
    method: collected
    path: photos/live
  pinned:
    method: collected
    path: regressions/check/cases.csv
prioritizers:
  doubt:
    method: margin
slices:
  columns:
    method: column
gates:
  clean:
    min: 0.5
    max_drop: 0.3
labels: labels/check.csv

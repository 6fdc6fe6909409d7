version: 1
model:
  path: model.json
  load: bands:load_detector
  pixels: 0-1
data:
  test: yolo/data.yaml
task: detection
baseline:
  path: baselines/model.json
  first_run: true
gates:
  clean:
    metric: map50
    min: 0.2

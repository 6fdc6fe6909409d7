# The keys that cannot stand beside those of images.yaml.
version: 1
task: {method: regression, tolerance: 0.1}
model: {path: model.h5, pixels: 0-1}
data: {test: test.npz}
uncertainty:
  ensemble: {paths: [a.h5, b.h5]}
gates:
  mean: {metric: mae, max: 0.1}
  squares: {metric: rmse, max: 0.2}

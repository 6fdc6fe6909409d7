# yaml-language-server: $schema=schema.json
# For `data.name: fashion` in params.yaml. Run it with `dntest run specs/fashion.yaml`.
version: 1
seed: 0

model:
  path: models/classifier.keras
  pixels: 0-1
  classes: [T-shirt, trouser, pullover, dress, coat, sandal, shirt, sneaker, bag, ankle boot]

data:
  train: data/train.npz
  test: data/test.npz

generators:
  turned: {method: rotation, degrees: 10}
  shifted: {method: translation, amount: 0.07}
  soft: {method: blur}
  attacked: {method: pgd, epsilon: 4/255, count: 500}

filters:
  familiar: {method: deepknn, keep: 0.99}

uncertainty:
  flipout: {samples: 5, epochs: 1}

prioritizers:
  gini: {method: deepgini}
  flipout: {method: entropy, using: flipout}
  chance: {method: random}

explainers:
  where: {method: gradcam, top: 20}

gates:
  clean: {suite: test, metric: accuracy, min: 0.85, class_min: 0.55}
  turning: {suite: turned, metric: robustness, min: 0.7}
  shifting: {suite: shifted, metric: robustness, min: 0.7}

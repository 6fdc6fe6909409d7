# yaml-language-server: $schema=schema.json
version: 1
seed: 0

model:
  path: models/classifier.keras
  pixels: 0-1

data:
  train: data/train.npz
  test: data/test.npz
  expect:
    lit: {type: expect_column_mean_to_be_between, kwargs: {column: brightness, min_value: 0.05}}

generators:
  turned: {method: rotation, degrees: 30}
  shifted: {method: translation, amount: 0.1}
  attacked: {method: pgd, epsilon: 0.1, count: 500}

filters:
  familiar: {method: deepknn, keep: 0.99} # It reads the model, so it moves no gate. `encoder` may, and needs PyTorch.

uncertainty:
  ensemble: {members: 3, epochs: 3, learning_rate: 0.002}
  flipout: {samples: 5, epochs: 1}

prioritizers:
  dissent: {method: dissent, using: [ensemble, model]}
  gini: {method: deepgini}
  ensemble: {method: entropy, using: ensemble}
  flipout: {method: entropy, using: flipout}
  chance: {method: random}

slices:
  looks: {method: properties}

explainers:
  gradcam: {method: gradcam, top: 12}
  gradcam_pp: {method: gradcam_plus_plus, top: 12}
  scorecam: {method: scorecam, top: 12}

gates:
  clean: {suite: test, metric: accuracy, min: 0.95, class_min: 0.85}
  turning: {suite: turned, metric: robustness, min: 0.85}
  shifting: {suite: shifted, metric: robustness, min: 0.85}

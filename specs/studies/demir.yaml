# yaml-language-server: $schema=../schema.json
# Demir et al. (2023) on MNIST. `python -m benchmarks.papers.demir` runs these methods.
version: 1

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

generators:
  dcgan: {method: dcgan, steps: 1500, count: 2000}
  # The paper gives percentages without their units. We read them as shares of the side, a turn and the range.
  translated: {method: translation, amount: 0.3}
  rotated: {method: rotation, degrees: 36}
  blurred: {method: blur, amount: 0.1}
  brightened: {method: brightness, amount: 0.5}
  fgsm: {method: fgsm, epsilon: 0.1, count: 500}
  pgd: {method: pgd, epsilon: 0.1, step_size: 0.02, steps: 40, count: 500}
  carlini_wagner: {method: carlini_wagner, searches: 1, steps: 200, constant: 1, count: 500}
  originals: {method: original}

groups:
  gans: [dcgan, originals]
  transforms: [translated, rotated, blurred, brightened, originals]
  attacks: [fgsm, pgd, carlini_wagner, originals]
  generated: [dcgan, translated, rotated, blurred, brightened, fgsm, pgd, carlini_wagner, originals]

filters:
  vae: {method: vae, outliers: data/outliers.npz, epochs: 8, drop: true}

uncertainty:
  # The study adds members that have the tested model's own recipe, and Flipout from a random start.
  ensemble: {members: 5, epochs: 3, batch_size: 128}
  flipout: {samples: 5, epochs: 1, batch_size: 128}

prioritizers:
  random: {method: random}
  entropy: {method: entropy}
  confidence: {method: least_confidence}
  margin: {method: margin}
  ensemble_entropy: {method: entropy, using: ensemble}
  ensemble_confidence: {method: least_confidence, using: ensemble}
  ensemble_margin: {method: margin, using: ensemble}
  flipout_entropy: {method: entropy, using: flipout}
  flipout_confidence: {method: least_confidence, using: flipout}
  flipout_margin: {method: margin, using: flipout}
  lsa: {method: lsa}
  dsa: {method: dsa}
  deepgini: {method: deepgini}
  mcp: {method: mcp}
  # Not in the paper.
  dissent_shifts: {method: dissent}
  dissent_ensemble: {method: dissent, using: [ensemble, model]}
  shifts_entropy: {method: entropy, using: shifts}
  shifts_entropy_of_mean: {method: entropy, using: shifts, average: probabilities}
  ensemble_entropy_of_mean: {method: entropy, using: ensemble, average: probabilities}

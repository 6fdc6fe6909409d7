# yaml-language-server: $schema=../schema.json
# Demir et al. (2023) on full MNIST. `python -m benchmarks.demir` prepares its inputs and runs it.
version: 1
seed: 0

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}
labels: labels/demir.csv # Model-labelled.

generators:
  gan: {method: gan}
  dcgan: {method: dcgan}
  acgan: {method: acgan}
  # The paper gives percentages without their units. We read them as shares of the side, a turn and the range.
  translated: {method: translation, amount: 0.3}
  rotated: {method: rotation, degrees: 36}
  blurred: {method: blur, amount: 0.1}
  brightened: {method: brightness, amount: 0.5}
  fgsm: {method: fgsm, epsilon: 0.1}
  pgd: {method: pgd, epsilon: 0.1, step_size: 0.02, steps: 40}
  carlini_wagner: {method: carlini_wagner, searches: 1, steps: 200, constant: 1}
  originals: {method: original}

groups:
  gans: [gan, dcgan, acgan, originals]
  transforms: [translated, rotated, blurred, brightened, originals]
  attacks: [fgsm, pgd, carlini_wagner, originals]
  generated: [gan, dcgan, acgan, translated, rotated, blurred, brightened, fgsm, pgd, carlini_wagner, originals]

filters:
  familiar: {method: vae, outliers: data/outliers.npz}

uncertainty:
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

explainers:
  gradcam: {method: gradcam, by: ensemble_entropy}
  gradcam_pp: {method: gradcam_plus_plus, by: ensemble_entropy}
  scorecam: {method: scorecam, by: ensemble_entropy}

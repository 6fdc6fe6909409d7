# Every key and method for images. It is validated, and never run.
version: 1
seed: 3
task: {method: classification}
output: results/everything
model:
  path: model.keras
  load: nets:load
  pixels: {mean: [123.7, 116.3, 103.5], std: [58.4, 57.1, 57.4], order: bgr}
  classes: [cat, dog, 7]
  outputs: probabilities
  imports: [nets.layers]
  allow_code: true
baseline:
  path: baselines/model.keras
  load: nets:load_old
  pixels: {mean: 127.5, std: 127.5, order: rgb}
  classes: [dog, cat]
  outputs: logits
  imports: [nets]
  allow_code: true
  first_run: true
  peers: [peers/1.keras, peers/2.keras]
data:
  kind: images
  range: [-1, 1]
  size: [224, 224]
  resize: area
  exif: apply
  unreadable: skip
  test: {path: test.npz, inputs: a, labels: b, range: 0-255}
  train: {path: train.npy, inputs: a, labels: labels.npy, range: 0-1}
  validation: {path: validation.csv, inputs: picture, labels: animal, range: [0, 4095]}
  expect:
    lit: {type: expect_column_values_to_be_between, kwargs: {column: brightness, min_value: 0.1, mostly: 0.9}, split: test, severity: warn}
  checks: {classes: warn, finite: warn, duplicates: fail, leakage: fail}
labels: labels/everything.csv
generators:
  collected: {method: collected, path: other.npz, inputs: a, labels: b, range: 0-255}
  original: {method: original, count: 2000, sources: test}
  blur: {method: blur, count: 2000, sources: test, amount: 0.02}
  brightness: {method: brightness, count: 2000, sources: test, amount: 0.1}
  contrast: {method: contrast, count: 2000, sources: test, amount: 0.2}
  noise: {method: noise, count: 2000, sources: test, amount: 0.05}
  translation: {method: translation, count: 2000, sources: test, fill: black, amount: 0.05}
  rotation: {method: rotation, count: 2000, sources: test, fill: black, degrees: 40}
  scale: {method: scale, count: 2000, sources: test, fill: black, amount: 0.1}
  shear: {method: shear, count: 2000, sources: test, fill: black, amount: 0.15}
  fgsm: {method: fgsm, count: 2000, sources: test, target: dog, guide: {filter: vae, weight: 0.5}, epsilon: 8/255}
  bim: {method: bim, count: 2000, sources: test, target: dog, guide: {filter: vae, weight: 0.5}, epsilon: 8/255, steps: 20, step_size: 1/255, stop_early: true}
  pgd: {method: pgd, count: 2000, sources: test, target: dog, guide: {filter: vae, weight: 0.5}, epsilon: 8/255, steps: 80, step_size: 1/255, stop_early: true}
  carlini_wagner: {method: carlini_wagner, count: 2000, sources: test, epsilon: 8/255, target: dog, guide: {filter: vae, weight: 0.5}, steps: 200, searches: 10, constant: 0.5, learning_rate: 0.05, confidence: 0.5}
  deepfool: {method: deepfool, count: 2000, sources: test, epsilon: 8/255, steps: 100, stride: 0.35, overshoot: 0.01, candidates: 20}
  deepxplore: {method: deepxplore, count: 2000, sources: test, guide: {filter: vae, weight: 0.5}, constraint: blackout, against: ensemble, steps: 100, step_size: 1/255, patch: 0.2, place: random, model_weight: 1.5, neuron_weight: 0.25, threshold: 0.125}
  dlfuzz: {method: dlfuzz, count: 2000, sources: test, guide: {filter: vae, weight: 0.5}, steps: 10, step_size: 1/255, rounds: 10, neurons: 10, strategy: near, threshold: 0.25, closeness: 0.01}
  sinvad: {method: sinvad, count: 2000, sources: test, generations: 200, latent: 16, epochs: 4}
  fuzz: {method: fuzz, count: 400, sources: test, operators: [blur, noise], few: 0.01, faint: 0.1, criterion: nbc, queue: deeptest, budget: 40000, mutants: 40, entries: 100, guide: {filter: vae}}
  boundary_augmentation: {method: boundary_augmentation, count: 2000, sources: test, step_size: 3, reading: multiple, rounds: 12, sampled: 0.25, deformation: 0.07145, measure: changed, growth: 1.0, old: 0.4}
  distxplore: {method: distxplore, count: 2000, sources: test, operators: [blur, noise], few: 0.01, faint: 0.1, goal: diversify, targets: 18, value: 0.5, tolerance: 0.5, intervals: 20, generations: 60, population: 200, tournament: 40, mutation_rate: 0.005, examples: 200}
  gan: {method: gan, count: 2000, steps: 20000, latent: 16, side: 64}
  dcgan: {method: dcgan, count: 2000, steps: 6000, latent: 16, side: 64}
  acgan: {method: acgan, count: 2000, steps: 6000, latent: 16, side: 64}
  pretrained: {method: pretrained, path: painter.keras, load: nets:load_painter, pixels: {mean: 127.5, std: 127.5, order: rgb}, imports: [nets], allow_code: true, count: 2000, latent: 16}
  plugin: {method: mine:Own, own_setting: 1}
  fuzz_nc: {method: fuzz, criterion: {method: nc, layers: [first, last], threshold: 0.25}}
  fuzz_kmnc: {method: fuzz, criterion: {method: kmnc, layers: [first, last], k: 5}}
  fuzz_nbc: {method: fuzz, criterion: {method: nbc, layers: [first, last]}}
  fuzz_snac: {method: fuzz, criterion: {method: snac, layers: [first, last]}}
  fuzz_tknc: {method: fuzz, criterion: {method: tknc, layers: [first, last], k: 5}}
  fuzz_lsc: {method: fuzz, criterion: {method: lsc, layer: last, references: 120000, buckets: 2000, low: 0.5, high: 1000.0}}
  fuzz_dsc: {method: fuzz, criterion: {method: dsc, layer: last, references: 120000, buckets: 2000, low: 0.5, high: 1.0}}
  fuzz_ngtc: {method: fuzz, criterion: {method: ngtc, distance: 0.5, layer: last}}
  training: {method: noise, sources: train}
filters:
  vae_by_outliers: {method: vae, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  vae: {method: vae, keep: 0.495, drop: false, network: dense, epochs: 4, latent: 16, samples: 20, min_std: 0.025, side: 128}
  deepknn_by_outliers: {method: deepknn, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  deepknn: {method: deepknn, keep: 0.495, drop: false, layer: last, references: 120000, k: 5}
  deepsvdd_by_outliers: {method: deepsvdd, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  deepsvdd: {method: deepsvdd, keep: 0.495, drop: false, objective: one_class, nu: 0.05, steps: 2000, latent: 16, side: 64}
  pixelcnn_by_outliers: {method: pixelcnn, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  pixelcnn: {method: pixelcnn, keep: 0.495, drop: false, steps: 1200, blocks: 2, channels: 32, side: 64}
  mahalanobis_by_outliers: {method: mahalanobis, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  mahalanobis: {method: mahalanobis, keep: 0.495, drop: false, layer: last, references: 120000}
  energy_by_outliers: {method: energy, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}}
  energy: {method: energy, keep: 0.495, drop: false, temperature: 0.5}
  outlier_exposure: {method: outlier_exposure, epochs: 4, batch_size: 256, learning_rate: 0.0005, keep: 0.495, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}, drop: false, weight: 0.25, examples: 40000}
  plugin: {method: mine:Own, outliers: {path: outliers.npz, inputs: a, labels: b, range: 0-1}, own_setting: 1}
prioritizers:
  random: {method: random}
  entropy: {method: entropy, using: ensemble, average: probabilities}
  least_confidence: {method: least_confidence, using: ensemble, average: probabilities}
  margin: {method: margin, using: ensemble, average: probabilities}
  deepgini: {method: deepgini, using: ensemble, average: probabilities}
  mcp: {method: mcp}
  lsa: {method: lsa, layer: last, references: 120000}
  dsa: {method: dsa, layer: last, references: 120000}
  dissent: {method: dissent, using: [shifts, baseline, dropout]}
  spread: {method: spread, using: ensemble}
  plugin: {method: mine:Own, own_setting: 1}
explainers:
  gradcam: {method: gradcam, top: 40, by: margin, layer: last}
  gradcam_plus_plus: {method: gradcam_plus_plus, top: 40, by: margin, layer: last, normalise: true}
  scorecam: {method: scorecam, top: 40, by: margin, layer: last, weighting: probability}
  plugin: {method: mine:Own, own_setting: 1}
coverage:
  nc: {method: nc, layers: [first, last], threshold: 0.25}
  kmnc: {method: kmnc, layers: [first, last], k: 5}
  nbc: {method: nbc, layers: [first, last]}
  snac: {method: snac, layers: [first, last]}
  tknc: {method: tknc, layers: [first, last], k: 5}
  lsc: {method: lsc, layer: last, references: 120000, buckets: 2000, low: 0.5, high: 1000.0}
  dsc: {method: dsc, layer: last, references: 120000, buckets: 2000, low: 0.5, high: 1.0}
  ngtc: {method: ngtc, distance: 0.5, layer: last}
defences:
  dissector: {method: dissector, sample: 2000, layers: [first, last], examples: 20000, false_alarms: 0.025}
  a2d: {method: a2d, sample: 2000, detector: z_score, k: 5, steps: 4000, examples: 2000, epsilon: 8/255}
groups:
  attacks: [fgsm, pgd]
uncertainty:
  ensemble: {members: 3, epochs: 2, batch_size: 32, learning_rate: 0.01}
  flipout: {samples: 10, scale: 0.02, epochs: 1, batch_size: 32, learning_rate: 0.01}
  dropout: {samples: 10}
  shifts: {amount: 0.1}
repair:
  arms:
    strange: {suites: [training], choose: out_of_distribution, only_errors: false}
    any: {suites: training}
  filter: vae
  count: 100
  clean: 1000
  held_out: 500
  epochs: 1
  batch_size: 32
  learning_rate: 0.001
report: {pictures: false}
gates:
  clean: {suite: test, metric: accuracy, min: 0.9, max: 0.999, class_min: 0.5, max_drop: 0.02, per_class: true, cases: all, min_kept: 0.8}
  sources: {suite: deepfool, metric: sources, min: 0.5}
  cases: {suite: deepfool, metric: cases, min: 0.5}
  labelled: {suite: deepfool, metric: labelled, min: 0.5}
  kept: {suite: deepfool, metric: kept, min: 0.5}
  accuracy_all: {suite: deepfool, metric: accuracy_all, min: 0.5}
  robustness: {suite: deepfool, metric: robustness, min: 0.5}
  robustness_all: {suite: deepfool, metric: robustness_all, min: 0.5}
  median_distance: {suite: deepfool, metric: median_distance, min: 0.5}
  coverage_nc: {suite: deepfool, metric: coverage.nc, min: 0.5}
  coverage_all_nc: {suite: deepfool, metric: coverage_all.nc, min: 0.5}
  errors: {suite: deepfool, metric: errors, max: 10}
on_inconclusive: fail

# yaml-language-server: $schema=../schema.json
# Zhang et al. on full MNIST. `python -m benchmarks.zhang` prepares its inputs and runs it.
version: 1
seed: 0

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

filters: # They only mark, so that each judges every case.
  vae: {method: vae, outliers: data/outliers.npz, drop: false}
  deepsvdd: {method: deepsvdd, keep: 0.9, drop: false} # The radius, with nu = 0.1.
  deepknn: {method: deepknn, keep: 0.95, k: 50, drop: false}
  pixelcnn: {method: pixelcnn, keep: 0.95, drop: false}
  # Not in the paper.
  mahalanobis: {method: mahalanobis, keep: 0.95, drop: false}
  energy: {method: energy, keep: 0.95, drop: false}

generators:
  occlusion: &occlusion {method: deepxplore, constraint: occlusion, steps: 20, count: 500}
  light: &light {method: deepxplore, constraint: light, light_search: gradient, steps: 100, step_size: 0.2, count: 500}
  blackout: &blackout {method: deepxplore, constraint: blackout, steps: 100, count: 500}
  dlfuzz: &dlfuzz {method: dlfuzz, count: 500}
  sinvad: {method: sinvad, count: 100}

  # The paper's four pairs: accepting alone, with its weight, and with a weight to suit the score's scale.
  occlusion-0: {<<: *occlusion, guide: {filter: deepknn, weight: 0}}
  occlusion-paper: {<<: *occlusion, guide: {filter: deepknn, weight: 0.01}}
  occlusion-strong: {<<: *occlusion, guide: {filter: deepknn, weight: 30}}
  light-0: {<<: *light, guide: {filter: deepsvdd, weight: 0}}
  light-paper: {<<: *light, guide: {filter: deepsvdd, weight: 0.01}}
  light-strong: {<<: *light, guide: {filter: deepsvdd, weight: 30}}
  blackout-0: {<<: *blackout, guide: {filter: vae, weight: 0}}
  blackout-paper: {<<: *blackout, guide: {filter: vae, weight: 0.01}}
  blackout-strong: {<<: *blackout, guide: {filter: vae, weight: 0.1}}
  dlfuzz-0: {<<: *dlfuzz, guide: {filter: deepknn, weight: 0}}
  dlfuzz-paper: {<<: *dlfuzz, guide: {filter: deepknn, weight: 0.01}}
  dlfuzz-strong: {<<: *dlfuzz, guide: {filter: deepknn, weight: 30}}

# yaml-language-server: $schema=../schema.json
# Zhang et al. on MNIST. `python -m benchmarks.papers.zhang` runs these methods, and each guide at other weights too.
version: 1

model: {path: models/classifier.keras, pixels: 0-1}
data: {train: data/train.npz, test: data/test.npz}

filters: # They only mark, so that each judges every case.
  vae: {method: vae, outliers: data/outliers.npz, epochs: 8, drop: false}
  deepsvdd: {method: deepsvdd, keep: 0.9, drop: false} # The radius, with nu = 0.1.
  deepknn: {method: deepknn, keep: 0.95, k: 50, drop: false}
  pixelcnn: {method: pixelcnn, keep: 0.95, steps: 300, drop: false}
  # Not in the paper.
  mahalanobis: {method: mahalanobis, keep: 0.95, drop: false}
  energy: {method: energy, keep: 0.95, drop: false}

generators: # The paper's four pairs.
  occlusion: {method: deepxplore, constraint: occlusion, steps: 20, count: 300, guide: {filter: deepknn, weight: 0.01}}
  light:
    {method: deepxplore, constraint: light, light_search: gradient, steps: 50, step_size: 0.2, count: 300, guide: {filter: deepsvdd, weight: 0.01}}
  blackout: {method: deepxplore, constraint: blackout, steps: 50, count: 200, guide: {filter: vae, weight: 0.01}}
  dlfuzz: {method: dlfuzz, count: 300, guide: {filter: deepknn, weight: 0.01}}

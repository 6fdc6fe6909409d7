# yaml-language-server: $schema=../schema.json
# A DAVE-2 style model on the Udacity frames. `python -m benchmarks.papers.steering` prepares its inputs and runs it.
version: 1
task: {method: regression, tolerance: 0.2}

model: {path: tested.keras, pixels: {mean: 127.5, std: 127.5}}
baseline: {path: baseline.keras}
data:
  train: {path: train.csv, labels: steering_angle}
  test: {path: test.csv, labels: steering_angle}

generators:
  dusk: {method: brightness, amount: 0.3, count: 400}
  rain: {method: blur, count: 400}
  attacked: {method: pgd, epsilon: 2/255, steps: 5, count: 100}
  covered: {method: deepxplore, constraint: occlusion, patch: 0.2, place: random, steps: 10, count: 100}
  fuzzed: {method: dlfuzz, count: 100, rounds: 2, step_size: 0.005, guide: {filter: sphere}}

filters:
  sphere: {method: deepsvdd, steps: 100, side: 64}
  near: {method: deepknn, drop: false}

uncertainty:
  ensemble: {members: 2, epochs: 2}
  flipout: {samples: 3, epochs: 1}

prioritizers:
  dissent: {method: dissent, using: [ensemble, baseline]}
  ensemble: {method: spread, using: ensemble}
  flipout: {method: spread, using: flipout}
  surprise: {method: lsa}

explainers:
  where: {method: gradcam, top: 12}

gates:
  steering: {suite: test, metric: rmse, max: 0.2, max_drop: 0.02}
  at_dusk: {suite: dusk, metric: mae, max_drop: 0.02}

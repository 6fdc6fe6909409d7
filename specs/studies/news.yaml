# yaml-language-server: $schema=../schema.json
# A Keras model of AG News. `python -m benchmarks.texts` prepares its inputs and runs it.
version: 1

model: {path: reader.keras, classes: [World, Sports, Business, Sci/Tech]}
data: {kind: texts, train: data/train.csv, test: data/test.csv}

generators:
  typed: {method: typos}
  reworded: {method: synonyms, synonyms: wordnet}
  pwws: {method: pwws, synonyms: wordnet, count: 500}
  distxplore: {method: distxplore, synonyms: wordnet, count: 400}

filters:
  familiar: {method: deepknn, drop: false}
prioritizers:
  doubt: {method: dissent}
explainers:
  why: {method: word_occlusion}
defences:
  wdr: {method: wdr, synonyms: wordnet}

gates:
  clean: {suite: test, metric: accuracy, min: 0.8}
  typing: {suite: typed, metric: robustness, min: 0.75}

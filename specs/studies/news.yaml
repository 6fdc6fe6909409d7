# yaml-language-server: $schema=../schema.json
# A Keras model of AG News. `python -m benchmarks.papers.texts` runs these methods, and DistXplore without its cap too.
version: 1

model: {path: reader.keras, classes: [World, Sports, Business, Sci/Tech]}
data: {kind: texts, train: data/train.csv, test: data/test.csv}

generators:
  pwws: {method: pwws, synonyms: wordnet, count: 400}
  distxplore: {method: distxplore, synonyms: wordnet, count: 200}

defences:
  wdr: {method: wdr, synonyms: wordnet, examples: 600, sample: 300}

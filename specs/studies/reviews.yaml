# yaml-language-server: $schema=../schema.json
# DistilBERT on short film reviews. `python -m benchmarks.papers.reviews` runs these methods.
version: 1

model: {load: bert:load, classes: [negative, positive]}
data: {kind: texts, train: data/train.csv, test: data/test.csv}

generators:
  pwws: {method: pwws, synonyms: wordnet, changed: 0.25, candidates: 4, count: 100}
  distxplore:
    {method: distxplore, synonyms: wordnet, changed: 0.25, count: 100, population: 20, tournament: 4, mutation_rate: 0.04}

defences:
  wdr: {method: wdr, synonyms: wordnet, changed: 0.25, candidates: 4, examples: 200, sample: 150}

# Every key and method for texts.
version: 1
task: classification
model: {path: model.keras}
data: {kind: texts, train: train.csv, test: test.jsonl}
prioritizers:
  margin: {method: margin}
generators:
  fuzz: {method: fuzz, changed: 0.05, synonyms: synonyms.csv}
  distxplore: {method: distxplore, changed: 0.05, synonyms: synonyms.csv}
  typos: {method: typos, count: 2000, sources: test, changed: 0.05}
  synonyms: {method: synonyms, count: 2000, sources: test, changed: 0.05, synonyms: synonyms.csv}
  pwws: {method: pwws, count: 2000, sources: test, changed: 0.05, synonyms: synonyms.csv, candidates: 40}
explainers:
  word_occlusion: {method: word_occlusion, top: 40, by: margin}
defences:
  wdr: {method: wdr, sample: 2000, changed: 0.05, synonyms: synonyms.csv, candidates: 40, examples: 2000}

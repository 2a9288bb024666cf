kind: features
data: {source: ../inputs/clothes.parquet, limit: 4}
model: {source: ../models/classifier, dtype: float64}
max_errors: 0.2
controls: [reseed]
cases:
  - {name: random, data.limit: 40, explainer.name: random, properties: [../inputs/mine.py:sparse]}
  - {name: z+, explainer: {name: lrp, rule: z+}}

kind: features
data: {source: ../inputs/clothes.parquet, limit: 40}
model: {source: ../models/classifier, dtype: float64}
explainer: {name: lrp}
controls: []
max_errors: 0.2
audit: {layers: [head.1], neighbours: 1}

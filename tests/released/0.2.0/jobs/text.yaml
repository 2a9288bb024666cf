kind: features
data: {source: ../inputs/reviews.csv}
model: {source: ../inputs/bert, dtype: float64}
explainer: {name: lime, samples: 40}

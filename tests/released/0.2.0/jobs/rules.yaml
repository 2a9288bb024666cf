kind: rules
data: {source: ../inputs/flowers.csv, limit: 6}
model: {source: ../inputs/mine.py:flowers, dtype: float64}
explainer: {samples: 200, precision: 0.9}

kind: features
data: {source: ../inputs/flowers.csv, limit: 6}
model: {source: ../inputs/mine.py:flowers, dtype: float64}
explainer: {name: integrated-gradients}

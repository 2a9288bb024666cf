kind: prototypes
data: {source: ../inputs/clothes.parquet, limit: 8}
model: {source: ../models/prototypes, dtype: float64}
max_errors: 0.2
sweep:
  explainer.self_reference: [true, false]

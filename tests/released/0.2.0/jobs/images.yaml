kind: features
data: {source: ../inputs/clothes.parquet, limit: 8}
model: {source: ../models/classifier, dtype: float64}
max_errors: 0.2
cases:
  - {name: lime, explainer: {name: lime, samples: 50, features: superpixels, segments: 9}}
  - {name: shap, explainer: {name: shap, samples: 10, background: 5, patch_size: 3, baseline: mean}}
  - name: lrp
    explainer.name: lrp
    properties: [same-prediction, {name: label-in-top-k, k: 2}, {name: robust, radius: 0.01}, ../inputs/mine.py:sparse]
    controls: [wrong_target, random_mask, reseed, random_weights]
    checks: [monotone, minimal]

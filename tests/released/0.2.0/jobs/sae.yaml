kind: sae
data: {source: ../inputs/prompts.csv}
model: {source: ../inputs/llama, dtype: float32}
explainer: {source: ../models/sae, hookpoint: layers.0, min_explained_variance: any}
max_steps: 8
max_errors: 0.2

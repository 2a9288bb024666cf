# A sweep over layers. Each GPU loads the model once, and only these four SAEs are downloaded.
kind: sae
data:
  source: ../fpray/demo/questions.csv
model:
  source: hf:meta-llama/Llama-3.1-8B
explainer:
  source: hf:EleutherAI/sae-llama-3.1-8b-64x
sweep:
  explainer.hookpoint: [layers.23, layers.23.mlp, layers.29, layers.29.mlp]
resources:
  gpus: 1

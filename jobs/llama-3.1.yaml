# Llama-3.1-8B with its published SAE. The model is gated: `hf auth login` first. It needs a GPU of 40 GB.
kind: sae
data:
  source: ../fpray/demo/questions.csv
model:
  source: hf:meta-llama/Llama-3.1-8B
explainer:
  source: hf:EleutherAI/sae-llama-3.1-8b-64x
  hookpoint: layers.23
resources:
  gpus: 1

# The model and SAE behind the paper's Table 2, which names Llama-3.1-8B but was made with these.
kind: sae
data:
  source: ../fpray/demo/questions.csv
model:
  source: hf:meta-llama/Meta-Llama-3-8B
explainer:
  source: hf:EleutherAI/sae-llama-3-8b-32x-v2
  hookpoint: layers.24
resources:
  gpus: 1

# A small TopK SAE for SmolLM2-135M, trained on text that the model writes itself.
#   fpray train jobs/train-sae.yaml --out models/sae
kind: sae
model:
  source: hf:HuggingFaceTB/SmolLM2-135M
training:
  hookpoint: layers.22

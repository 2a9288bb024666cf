# From nothing to the paper's Table 2 on a laptop.
#   fpray train jobs/train-sae.yaml --out models/sae
#   fpray run jobs/sae.yaml --out runs/sae
#   fpray sql runs/sae table2
kind: sae
data:
  source: ../fpray/demo/questions.csv
model:
  source: hf:HuggingFaceTB/SmolLM2-135M
explainer:
  source: ../models/sae
  hookpoint: layers.22

# Six SAEs on every token of a corpus: which reconstruct well, and which stay stable.
#   python benchmarks/saes/train.py --out models/pythia-saes
#   fpray run jobs/sae-corpus.yaml --out runs/sae-corpus
#   fpray sql runs/sae-corpus drivers
kind: sae
data:
  source: ../models/pythia-saes/texts.jsonl
model:
  source: hf:EleutherAI/pythia-70m
explainer:
  source: ../models/pythia-saes
  position: all
max_steps: 100
evaluation:
  texts: 100
  steps: 10
sweep:
  explainer.hookpoint: [topk-2, batchtopk-2, relu-2, topk-4, batchtopk-4, relu-4]

# Does a small chat model's explanation settle, and does its answer survive?
#   fpray run jobs/rationales.yaml --out runs/rationales
#   fpray sql runs/rationales rationales
kind: rationales
data:
  source: ../fpray/demo/questions.csv
model:
  source: hf:HuggingFaceTB/SmolLM2-135M-Instruct
explainer:
  explanation_tokens: 48
max_steps: 10
max_errors: 0.1  # A model this small doesn't always give an answer.
cases:
  - name: equal words
  - name: like meaning
    explainer.similarity.threshold: 0.9

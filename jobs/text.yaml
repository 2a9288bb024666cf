# Which words of a review does a sentiment model need?
#   fpray run jobs/text.yaml --out runs/text
#   fpray show runs/text 3
kind: features
data: {source: examples/reviews.csv}
model: {source: "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"}
sweep:
  explainer: [{name: lime, samples: 200}, {name: shap}, {name: integrated-gradients}]

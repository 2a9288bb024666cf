# Gradient boosting on two tables. Wine is all numbers; the penguins have categories and gaps.
#   fpray run jobs/tables.yaml --out runs/tables
kind: features
cases:
  - {name: wine, data.source: examples/wine-test.csv, model.source: examples/models.py:wine}
  - name: penguins
    data: {source: examples/penguins-test.csv, columns: {label: species}}
    model.source: examples/models.py:penguins
sweep:
  explainer.name: [lime, shap]

# Anchors for gradient boosting on two tables, with both ways to fill the columns that a rule leaves open.
#   fpray run jobs/rules.yaml --out runs/rules
#   fpray sql runs/rules rules
kind: rules
cases:
  - {name: wine, data.source: examples/wine-test.csv, model.source: examples/models.py:wine}
  - name: penguins
    data: {source: examples/penguins-test.csv, columns: {label: species}}
    model.source: examples/models.py:penguins
sweep:
  explainer.fill: [typical, draw]

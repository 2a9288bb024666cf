# Table 3 of "Fixed Point Explainability": all 16 rows.
#   fpray train jobs/train-table3.yaml --out models/prototypes
#   fpray run jobs/table3.yaml --out runs/table3
#   fpray sql runs/table3 table3
kind: prototypes
sweep:
  explainer.self_reference: [true, false]
cases:
  - {data.source: mnist, model.source: ../models/prototypes/protovae-mnist-prototypes=10}
  - {data.source: mnist, model.source: ../models/prototypes/protovae-mnist-prototypes=20}
  - {data.source: mnist, model.source: ../models/prototypes/protovae-mnist-prototypes=50}
  - {data.source: mnist, model.source: ../models/prototypes/protovae-mnist-prototypes=100}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protovae-fashion-mnist-prototypes=10}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protovae-fashion-mnist-prototypes=20}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protovae-fashion-mnist-prototypes=50}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protovae-fashion-mnist-prototypes=100}
  - {data.source: mnist, model.source: ../models/prototypes/protodnn-mnist-prototypes=10}
  - {data.source: mnist, model.source: ../models/prototypes/protodnn-mnist-prototypes=20}
  - {data.source: mnist, model.source: ../models/prototypes/protodnn-mnist-prototypes=50}
  - {data.source: mnist, model.source: ../models/prototypes/protodnn-mnist-prototypes=100}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protodnn-fashion-mnist-prototypes=10}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protodnn-fashion-mnist-prototypes=20}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protodnn-fashion-mnist-prototypes=50}
  - {data.source: fashion-mnist, model.source: ../models/prototypes/protodnn-fashion-mnist-prototypes=100}

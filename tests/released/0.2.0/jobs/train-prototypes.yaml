kind: prototypes
data: {source: ../inputs/clothes.parquet}
model: {source: protodnn, prototypes: 6}
training: {epochs: 20, batch_size: 16}

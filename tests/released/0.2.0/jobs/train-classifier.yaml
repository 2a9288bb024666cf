data: {source: ../inputs/clothes.parquet}
model: {source: small-cnn, classes: [shirt, trousers, boot]}
training: {epochs: 8, batch_size: 16}

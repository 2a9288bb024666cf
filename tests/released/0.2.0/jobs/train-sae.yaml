kind: sae
model: {source: ../inputs/llama}
training: {hookpoint: layers.0, k: 6, tokens: 1024, epochs: 30, batch_size: 64}

kind: rationales
data: {source: ../inputs/prompts.csv}
model: {source: ../inputs/llama, dtype: float32}
explainer: {answer_pattern: '\w', answer_tokens: 6, explanation_tokens: 6}
max_steps: 4
max_errors: 0.5

# Which temperature and top-p make GPT-2 write most like a person? It takes a minute or so on two CPU cores.
model: openai-community/gpt2
data:
  source: builtin:python-docs
  prompt_tokens: 32
  limit: 20
  shuffle: 0
max_new_tokens: 64
strategies:
  - greedy
  - temperature([0.6, 0.8, 1.0]) | top_p([0.5, 0.7, 0.9])
metrics: [perplexity, loop_rate, self_bleu4, zipf, repetition]

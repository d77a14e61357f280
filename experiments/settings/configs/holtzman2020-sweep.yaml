# Figures 6 and 9 of Holtzman et al. (2020), and with --set data.prompt_tokens=0 Figure 8. Sized for a GPU.
model: &model openai-community/gpt2-large
dtype: float32
data:
  source: &source https://openaipublic.blob.core.windows.net/gpt-2/output-dataset/v1/webtext.test.jsonl
  prompt_tokens: first_paragraph
  limit: 5000
max_new_tokens: 200
strategies:
  - temperature([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0])
  - temperature([0.7, 1.0]) | top_k([5, 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10240, 20480])
  - top_p([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
  - top_p([0.95, 0.975, 0.9875, 0.99375, 0.996875, 0.998438, 0.999219, 0.999609, 0.999805, 0.999902, 0.999951])
metrics: [perplexity, self_bleu4, self_bleu5, repetition, repetition_degen]

published:
  source: Holtzman et al. (2020), Figures 6, 8 and 9
  protocol:
    model: *model
    dtype: float32
    data.source: *source
    data.limit: 5000
    max_new_tokens: 200
    samples: 1
  departures:
    - Figures 6 and 9 need data.prompt_tokens first_paragraph, and Figure 8 needs 0. One run has one of them.
    - Self-BLEU scores every text against the others, where the paper scores 1,000 of them.
    - Perplexity is the model's own. The paper's code logs probabilities after the temperature.
    - Only the sampling methods are swept.

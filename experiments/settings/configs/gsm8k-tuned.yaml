# Greedy decoding, nucleus sampling and min-p on GSM8K. Each gets the same budget on 200 questions, and is reported on
# the others. Sized for a GPU.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
data:
  source: https://raw.githubusercontent.com/openai/grade-school-math/master/grade_school_math/data/test.jsonl
  field: question
  answer: answer
  shuffle: 0
chat: true
max_new_tokens: 320
tune:
  dev: 200
  by: accuracy
  budget: 8
  methods:
    Greedy: greedy
    Nucleus: temperature([0.6, 0.8, 1.0]) | top_p([0.8, 0.9, 0.95])
    Min-p: temperature([1.0, 1.5, 2.0]) | min_p([0.05, 0.1, 0.2])
metrics: [accuracy]

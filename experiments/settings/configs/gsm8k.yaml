# Chain of thought against direct answers on GSM8K (Cobbe et al., 2021), over temperature. Sized for a GPU.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
data:
  source: https://raw.githubusercontent.com/openai/grade-school-math/master/grade_school_math/data/test.jsonl
  field: question
  answer: answer
chat: true
prefill:
  chain_of_thought: "Let's think step by step."
  direct: '{"final_number": "'  # the stop then ends the reply before any reasoning
stop: ['"}', '", "', "\"\n"]
max_new_tokens: 320
samples: 8
strategies:
  - temperature([0.0, 0.3, 0.6, 1.0, 1.5])
metrics: [accuracy, pass@8, majority_vote, confident_wrong, length]

# A Llama of 1.4 million parameters with its own BPE (the default architecture), sized for a few minutes on two
# CPU cores and a megabyte or more of text. The built-in text is smaller, and the model soon learns it by heart.
data:
  source: builtin:python-docs
steps: 300
context: 256
batch_size: 8
learning_rate: 3e-3
checkpoint_every: 100

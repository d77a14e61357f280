"""The arithmetic on one row's logits: the softmax, thresholds without a sort, and the draw."""

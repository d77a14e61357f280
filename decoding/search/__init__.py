"""Search methods: the ways in which the loop turns logits into tokens."""

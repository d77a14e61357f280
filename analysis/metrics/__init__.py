"""Each metric is a pure function of one cell's texts. `catalogue` names them, and `base` holds what they build on."""

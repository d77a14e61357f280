"""Each metric is a pure function of one cell's texts. `analysis.catalogue` names them."""

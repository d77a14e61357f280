"""What a metric is given, what it returns, and how it is described."""

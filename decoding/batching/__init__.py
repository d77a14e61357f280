"""A batch inside the compiled loop, how it is divided among devices, and what it asks of a model."""

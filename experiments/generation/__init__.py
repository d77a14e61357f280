"""Stage 6: decodes the planned batches, and turns them into rows."""

"""Stage 6: decodes the rows that are asked for."""

"""Stage 8: reads the stored rows, adds what the metrics need from models, and measures them."""

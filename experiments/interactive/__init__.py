"""One model for notebooks and single prompts. Nothing is stored."""

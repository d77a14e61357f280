"""Stage 7: writes the run folder, so that a kill at any moment loses no finished work."""

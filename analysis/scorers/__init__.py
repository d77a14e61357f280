"""Encoders, classifiers and reward models. Only this folder uses torch and transformers, the extra `scorers`."""

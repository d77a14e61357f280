"""`run`, `score` and `calibrate`. They hold the config, and give each stage in turn the values that it needs."""

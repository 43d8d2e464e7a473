"""A run's settings: the typed config, the defaults for a graph, and recipes."""

"""A run's settings: the typed config, its flat keys and recipes, and the phases that it calls for."""

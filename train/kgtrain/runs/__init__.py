"""A run on disk: its record, its weights and rankers, and its own copy of the artifact."""

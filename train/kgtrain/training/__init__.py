"""Training: the one loop, and what is built around it."""

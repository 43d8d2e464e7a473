"""From options, a recipe and the shape of the graph to one checked config."""

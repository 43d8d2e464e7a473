"""The ranker: a small network over the scores of one or more models and the graph's evidence."""

"""Where graphs come from: the user's files, named datasets, and the demo."""

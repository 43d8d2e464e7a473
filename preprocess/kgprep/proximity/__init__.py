"""Contexts of the four views, and each subject's nearest peers by the Jaccard index."""

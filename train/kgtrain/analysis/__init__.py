"""Analyses of a run, as plain data. `report` draws them."""

"""The hierarchical search: a tree of power sums finds peaks, and a ladder of coherence times takes them to a fit."""

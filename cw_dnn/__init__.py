"""Neural searches for continuous gravitational waves. Start at `cw_dnn.search.search`."""

__version__ = "0.3.0"

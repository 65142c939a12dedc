"""Searching SFT files: the job of `cwdnn_Search`."""

from cw_dnn.core.errors import InputError
from cw_dnn.search.merge import concat
from cw_dnn.search.run import search
from cw_dnn.store.results import SearchResult

__all__ = ["InputError", "SearchResult", "concat", "search"]

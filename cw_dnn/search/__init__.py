"""Searching SFT files: the job of `cwdnn_Search`."""

from cw_dnn.data.errors import InputError
from cw_dnn.search.merge import concat
from cw_dnn.search.result import SearchResult
from cw_dnn.search.run import search

__all__ = ["InputError", "SearchResult", "concat", "search"]

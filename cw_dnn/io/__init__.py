"""The files that cw_dnn reads and writes."""

"""Threads, clusters and compiled code."""

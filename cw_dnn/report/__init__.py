"""Figures of a result, and its page."""

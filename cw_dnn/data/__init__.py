"""Timestamps, regions, spectra and series: plain values, with no input or output."""

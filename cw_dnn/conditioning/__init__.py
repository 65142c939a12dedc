"""Whitening SFTs, and taking glitches and lines out of them."""

"""The window with which SFTs were made."""

from typing import NamedTuple


class Window(NamedTuple):
    name: str = "rectangular"  # as LAL spells it
    parameter: float = 0.0
    gain: float = 1.0  # the share of a tone's amplitude, beside the noise, that it keeps: 0.82 for Hann

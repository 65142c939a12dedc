"""From SFT bins to a network's input."""

"""Plain data shared by every other package. No I/O."""

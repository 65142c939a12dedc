"""Fast signals, noise and disturbances for training."""

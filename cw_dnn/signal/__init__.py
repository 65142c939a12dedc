"""What a source looks like at the detectors: phase models, their metrics, and waveforms."""

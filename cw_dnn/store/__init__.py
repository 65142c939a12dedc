"""File formats: tensors with their settings, the cache and FITS results."""

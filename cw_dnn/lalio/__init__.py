"""The only package that imports LALSuite. It hands back plain arrays."""

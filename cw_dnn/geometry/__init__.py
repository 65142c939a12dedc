"""Where signals lie in time and frequency. Computed from the ephemerides, never learned."""

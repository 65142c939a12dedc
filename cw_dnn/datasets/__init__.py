"""Making SFT files: from frames, from simulated noise, and as copies with injections."""

"""The cascade over whole runs: the engine, with the conditioning and the verdicts around it."""

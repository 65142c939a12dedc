"""Sensitivity, false alarms and cost, measured on LALSuite's signals and noise."""

"""The one door to LALSuite and its programs."""

"""The two published networks, each with its preprocessing, training and studies."""

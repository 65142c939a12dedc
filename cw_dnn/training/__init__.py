"""Recipes, training examples and the training loop."""

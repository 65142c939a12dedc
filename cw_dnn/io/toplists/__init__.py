"""Reading the candidates of any search."""

"""The compiled CPU path of tracknet's layers."""

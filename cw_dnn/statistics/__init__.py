"""Detection statistics: from one band's data to scored candidates."""

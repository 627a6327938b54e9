"""The reader of plain pickle files, and of the arrays inside them."""

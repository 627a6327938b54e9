"""A file that is one pickle or several, with the arrays inside them."""

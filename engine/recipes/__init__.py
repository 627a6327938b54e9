"""The recipe language: reading, checking and writing recipes, and the operations of their rules."""

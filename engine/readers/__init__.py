"""The readers, which turn a file into a `Checkpoint`. No code outside this package asks which format a file has."""

"""The code that several readers share: limits, messages about damage, decoding and JSON side files."""

"""What several readers share: limits, the wording of damage, decoding and JSON side files."""

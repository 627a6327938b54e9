"""From a path to a `Checkpoint`. Nothing past this folder asks which format it has."""

"""The desktop application. It reaches the engine only through `tensorloupe.engine.api`."""

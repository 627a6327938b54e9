"""Reading an address that the user typed. This imports no HTTP client, and uses no network."""

from tensorloupe.engine.places.remote.addresses import parse_typed as parse_typed

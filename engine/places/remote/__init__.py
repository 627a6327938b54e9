"""Models at an address: on any web server, or on the Hugging Face Hub. This is imported only for an address."""

"""Archives, whatever they hold."""

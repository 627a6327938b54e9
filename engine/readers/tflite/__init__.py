"""TensorFlow Lite, which is now called LiteRT."""

"""Learn how gas and flux follow dark matter, and paint them on new boxes."""

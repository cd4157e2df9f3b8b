"""Light cones: tiles of matter, the quasars in them, and the skewers and absorbers in front."""

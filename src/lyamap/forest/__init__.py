"""The real Lyman-alpha forest: its mean flux, its power and its lines, each stated once."""

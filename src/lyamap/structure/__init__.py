"""The cosmic web, voids and clusters, and scores of a map against the truth."""

"""Boxes, grids, sightlines, cosmology and errors."""

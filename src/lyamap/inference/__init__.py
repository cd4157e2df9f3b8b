"""The matter itself, from sightlines and galaxies."""

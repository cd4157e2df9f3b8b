"""Maps rebuilt from sightlines."""

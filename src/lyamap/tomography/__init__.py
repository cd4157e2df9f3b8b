"""Mock surveys, and maps rebuilt from sightlines."""

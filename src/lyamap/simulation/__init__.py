"""Snapshots to grids, optical depth, and gravity solvers."""

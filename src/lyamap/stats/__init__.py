"""Power spectra, distributions and comparisons of fields."""

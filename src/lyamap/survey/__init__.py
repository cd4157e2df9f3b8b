"""From flux to data, in one pipeline; and the cuts and checks on real data."""

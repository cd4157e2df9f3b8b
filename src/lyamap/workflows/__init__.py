"""Jobs that go from files to files."""

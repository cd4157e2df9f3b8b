"""`python -m lyamap`."""

from lyamap.cli import main

main()

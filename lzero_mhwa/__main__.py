"""`python -m lzero_mhwa` is the `mhwa` command."""

from lzero_mhwa.cli.main import main

main()

"""Finding a PuppetDB, and getting whole answers from it."""

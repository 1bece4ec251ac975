"""Reading a fleet from a running PuppetDB, with as few and as cheap queries as will do."""

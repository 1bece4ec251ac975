"""Where catalogs come from: a PuppetDB server, its export archive, or a snapshot."""

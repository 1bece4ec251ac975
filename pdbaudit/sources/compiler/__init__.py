"""The operator's own Puppet, as a source of catalogs."""

"""Where catalogs come from: a PuppetDB, its export archive, a snapshot, or Puppet's compiler."""

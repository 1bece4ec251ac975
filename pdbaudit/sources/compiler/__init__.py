"""Compiles catalogs with the Puppet on this machine, for `preview` and `fix --verify`."""

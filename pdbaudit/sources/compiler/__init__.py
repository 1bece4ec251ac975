"""Compiles catalogs with the Puppet on this machine, for `preview`, --compile and --verify."""

"""Reads a fleet from a running PuppetDB. Begin with server.py, which calls the other modules."""

"""Finds a PuppetDB and its credentials, and gets whole answers from it over HTTP."""

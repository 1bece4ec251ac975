"""This package models what Puppet and PuppetDB do. Nothing here knows of a fleet."""

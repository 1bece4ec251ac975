"""What Puppet and PuppetDB do. Nothing here knows of a fleet."""

"""A throw-away PuppetDB and the real Puppet compiler, on loopback."""

from tests.lab.lab import Lab, running_lab
from tests.lab.programs import LabError

__all__ = ["Lab", "LabError", "running_lab"]

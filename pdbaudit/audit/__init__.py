"""An audit: loading the fleet, running the checks, and deciding what to report."""

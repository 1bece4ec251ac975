"""The fleet: what the nodes' catalogs hold, and which export reached which node.

`fleet.py` builds it from the `Catalogs` that a source has read. Start there.
"""

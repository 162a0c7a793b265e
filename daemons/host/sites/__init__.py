"""Other sites: how their hosts appear on this bus, and the circuits that carry their streams."""

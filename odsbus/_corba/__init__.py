"""Typed calls by the stubs that omniidl makes. Imported on first use, since it needs omniORBpy."""

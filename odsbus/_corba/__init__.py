"""Typed calls through the stubs that omniidl generates. Imported on first use, since it needs
omniORBpy.

`operations` reads an interface's operations and wraps a servant's methods, `proxy` is the calling
side, and `conversion` converts the values for both.
"""

"""The programs behind the `odsbus` command, one package each. Not public.

`host` is the daemon, and the others are its clients. No program imports another: what they share is
in the packages whose names start with an underscore.
"""

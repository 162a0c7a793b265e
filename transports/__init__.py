"""Protocol engines, which do no I/O, and the carriers that do it for them. Not public."""

"""`odsbus feed`. Reading (`recording`, `receiver`) knows nothing of publishing (`player`)."""

"""The programs behind the `odsbus` command, one package each. Not public."""

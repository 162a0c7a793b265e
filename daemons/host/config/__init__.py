"""The daemon's configuration. `configuration` merges the file, the environment and the flags,
`rule_tables` reads the access rules, and `reloading` applies changes on SIGHUP."""

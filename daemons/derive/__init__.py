"""`odsbus derive`: puts legacy inputs in order, and applies the user's rules to them.

`command` loads the `rules_file` and starts the `service`, one member of a hot-standby pair. While
that member is active, its `pipeline` repeats these steps:

- `input_reader` collects inputs from subscriptions and from log files (`tap`).
- `store` commits them.
- `engine` orders them, and makes a `rule_call` for each on an instance in the `working_set`.
- `store` commits the results, and `output_publisher` puts them on the bus.
"""

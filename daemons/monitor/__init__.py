"""`odsbus monitor`: turns aircraft tracks into alerts, by rules in SQL.

`command` builds a `Monitor` from the `settings`, and runs it `live` on the bus or `offline` on a
file or store. `data_clock` decides what time it is in the data, and the `scheduler` ends a cycle at
regular intervals of that time and has the cycles evaluated. A live monitor publishes the results
with `alert_publisher` and `status_publisher`.

- `tracking` turns reports into the tracks of each cycle.
- `airspace` reads airports, zones, flight plans and weather into tables.
- `language` parses and checks the rules. The shipped ones are in `rules/`.
- `evaluation` runs the rules on those tracks and tables, and keeps their alerts.
"""

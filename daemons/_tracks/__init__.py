"""Reads aircraft tracks from users' files, for `odsbus feed` and `odsbus monitor`.

`files` is the entry point. It opens a file with `streams`, detects the format, and returns the
reports (see `report`) in time order. `asterix` and `sbs` decode messages, which `merging`
completes. `delimited_text`, `json_table`, `receiver_json` and `parquet_table` produce rows of
cells, which `table` turns into reports by one of the `column_layouts`. `addresses`, `cells`,
`times` and `days` parse single values, and `eurocontrol_flights` finds the aircraft for a flight
id. `findings` collects what was wrong.
"""

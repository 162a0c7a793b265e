"""Reads the files that describe the airspace into tables for the rules.

`tables` gathers them from `airports`, `flight_plans`, `zones` and `weather`. `rasters` and
`json_files` parse the file formats.
"""

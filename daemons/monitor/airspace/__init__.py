"""Reads the files that describe the airspace into tables for the rules.

`tables` gathers them from `airports`, `flight_plans`, `zones` and `raster_series`, and
`airport_coverage` checks the airports against the traffic. Zones come from `geojson_zones` and
`aixm_zones`, as `volumes`. `rasters`, `gml_shapes` and `json_files` parse the file formats.
"""

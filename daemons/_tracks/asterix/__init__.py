"""ASTERIX, the format in which radars, ADS-B stations and trackers report aircraft.

`file` reads a file or a capture. It gives data blocks to the `decoder`, as the live feed does.
The decoder parses them into `records`, whose items `targets` interprets for each category.
`identities` names the aircraft, and `radar_site` turns a range and an azimuth into a position.
"""

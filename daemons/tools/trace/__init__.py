"""`odsbus trace`: decodes the bus's packets, from the network or from a capture.

`sources` yields datagrams, and `decoding` turns each packet into a dict, with the records that
`batches` reads. `command` filters the dicts, and prints them as JSON or as `lines`.
"""

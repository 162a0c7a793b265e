"""The client side of surveys, for the operators' tools and the web console.

`reports` asks every host for a report, and normalises the answers. `load` turns two surveys into
rates for each host and client.
"""

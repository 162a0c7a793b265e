"""CORBA programs that own objects.

`table` registers them, and `owner` applies the writes of each to the bus and to the store.
`restoration` puts the saved objects back on the bus after a restart.
"""

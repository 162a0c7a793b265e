"""The datalink's protocol, which the gateway (`daemons.link`) and the client (`odsbus.link`) share.

An item is one message, request or notice. It is encoded (`packing`), waits on disk (`outbox`,
`store`) until its turn (`scheduler`), crosses in pieces (`packets`), and is joined again
(`reassembly`). `channel` runs all this over the connections that are up, each with its own send
window (`connection`). A beat is the periodic record that measures delay and carries status.

`terms` holds the rules that both ends apply. `differences` compares objects, and `provenance`
checks signatures. Only `sockets` and `dialer` touch the network.
"""

"""`odsbus iiop`: the gateway between the bus and CORBA programs.

`gateway` starts the ORB (`orb`) and wires the rest together. For each call, `adapters` finds a
servant (`servants`) from the id in a reference (`references`). The servants pass writes to
`publishers/` and subscriptions to `subscribers/`, which both save their state in `store`. `values`
and `subjects` translate between CORBA and the bus, and `code_sets` and `profiles` see to it that
text travels as UTF-8. `naming` and `events/` connect to the standard naming and event services.
"""

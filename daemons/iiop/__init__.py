"""`odsbus iiop`: the gateway between the bus and CORBA programs."""

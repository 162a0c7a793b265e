"""The IDL files: the contract for CORBA programs."""

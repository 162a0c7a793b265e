"""Python values as CORBA anys in CDR.

`encode` and `decode` convert whole values, on top of the primitives in `cdr` and the type
descriptions in `typecode`. `idl_value` and `object_ref` are the two CORBA value types, and
`corba_any` connects them to omniORBpy. `attributes` stores an object's values, `copies` copies
them, and `json_form` converts them to and from JSON.
"""

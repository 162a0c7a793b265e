"""Python values as CORBA anys in CDR.

`encode` and `decode` convert whole values, on top of the primitives in `cdr` and the type
descriptions in `typecode`. Two values are CORBA's own: `object_ref`, and the `IdlValue` in
`decode`, which `omniorb_any` connects to omniORBpy. `attribute_store` stores an object's values,
`copies` copies them, `json_form` converts them to and from JSON, and `models` to and from an
application's own types.
"""

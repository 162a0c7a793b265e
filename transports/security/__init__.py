"""Encrypts and authenticates the bus's packets. Only the key files and the authority do I/O.

`sealing` applies keys to packets. A bus gets its keys in one of two ways:

- From a file that all hosts share, which `keys` makes and loads.
- By certificates. `identity` loads a host's X.509 certificate and private key from `pem`, and
  `certificates` checks those of others. Each daemon signs a `credential`, and makes a key of its
  own to send with. `key_exchange` hands these `sender_keys` to the other hosts, encrypted with
  `hpke`, and spreads the `revocations`. Its formats are in `key_messages`. `authority` is the
  certificate authority of `odsbus ca`.

`secret_file` reads and writes every private file: keys, web tokens and NATS credentials.
"""

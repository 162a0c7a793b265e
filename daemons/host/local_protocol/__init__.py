"""The daemon's side of the protocol with its clients.

`server` reads frames and keeps each client's lease. `channel_requests` opens and closes
registrations: `saved_registrations` keeps them for `resume()`, and `offered_channels` handles those
that other hosts must know of.
"""

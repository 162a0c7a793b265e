"""The UDP carrier, and the reading of captured UDP traffic.

`carrier` opens multicast or broadcast sockets on one of the `interfaces`, and moves datagrams
through a `batched_socket`. For the diagnostic tools, `pcap` reads capture files, and
`captured_frames` finds the datagram in each frame.
"""

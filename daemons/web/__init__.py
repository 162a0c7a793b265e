"""`odsbus web`: the gateway for browsers, and the operations console.

`server` runs the routes of `app` behind the checks in `access`. Each page's WebSocket is a
`session`, whose watches and subscriptions are `channels`; `freshness` and `claims` let a page keep
a watch's guarantees, and `object_states` gives it revisions, times, owners and reasons. `health`
and `history` supply the console's data. The JavaScript client is in `static/`, and the console in
`console/`.
"""

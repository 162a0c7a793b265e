"""`odsbus metrics`: serves Prometheus metrics and a health check over HTTP.

`server` fetches the daemon's status for each request, and `families` converts it to metrics.
`alerts.yml` has the alert rules for Prometheus.
"""

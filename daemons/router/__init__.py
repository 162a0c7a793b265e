"""The router, which joins the buses of sites that share no multicast."""

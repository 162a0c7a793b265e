from odsbus.daemons.host.clients.connection import *  # noqa: F403

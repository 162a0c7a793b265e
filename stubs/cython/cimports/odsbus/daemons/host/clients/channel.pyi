from odsbus.daemons.host.clients.channel import *  # noqa: F403

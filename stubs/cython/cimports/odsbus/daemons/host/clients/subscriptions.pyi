from odsbus.daemons.host.clients.subscriptions import *  # noqa: F403

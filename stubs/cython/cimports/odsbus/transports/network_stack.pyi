from odsbus.transports.network_stack import *  # noqa: F403

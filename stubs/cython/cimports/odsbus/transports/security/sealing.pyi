from odsbus.transports.security.sealing import *  # noqa: F403

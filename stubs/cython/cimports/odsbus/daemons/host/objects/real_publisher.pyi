from odsbus.daemons.host.objects.real_publisher import *  # noqa: F403

from odsbus.daemons.host.objects.watch import *  # noqa: F403

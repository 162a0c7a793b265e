from odsbus.daemons.host.objects.owned_entry import *  # noqa: F403

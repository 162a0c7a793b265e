from odsbus._protocol.values.decode import *  # noqa: F403

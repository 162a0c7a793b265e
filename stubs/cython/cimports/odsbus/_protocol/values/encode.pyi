from odsbus._protocol.values.encode import *  # noqa: F403

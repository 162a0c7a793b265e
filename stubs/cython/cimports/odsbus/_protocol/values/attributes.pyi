from odsbus._protocol.values.attributes import *  # noqa: F403

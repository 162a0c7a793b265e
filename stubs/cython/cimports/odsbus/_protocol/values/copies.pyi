from odsbus._protocol.values.copies import *  # noqa: F403

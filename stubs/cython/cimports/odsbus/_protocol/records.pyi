from odsbus._protocol.records import *  # noqa: F403

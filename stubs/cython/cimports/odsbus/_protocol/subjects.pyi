from odsbus._protocol.subjects import *  # noqa: F403

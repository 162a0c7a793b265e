from odsbus._protocol.frames import *  # noqa: F403

from odsbus._codec.decode import *  # noqa: F403

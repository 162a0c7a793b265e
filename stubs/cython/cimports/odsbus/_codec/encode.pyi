from odsbus._codec.encode import *  # noqa: F403

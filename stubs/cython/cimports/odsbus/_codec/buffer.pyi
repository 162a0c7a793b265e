from odsbus._codec.buffer import *  # noqa: F403

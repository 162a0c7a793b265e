from odsbus._codec.records import *  # noqa: F403

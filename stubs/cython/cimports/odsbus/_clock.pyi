from odsbus._clock import *  # noqa: F403

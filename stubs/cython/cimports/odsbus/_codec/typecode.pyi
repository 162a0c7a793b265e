from odsbus._codec.typecode import *  # noqa: F403

from odsbus._protocol.values.typecode import *  # noqa: F403

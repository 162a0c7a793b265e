from odsbus._protocol.values.attribute_store import *  # noqa: F403

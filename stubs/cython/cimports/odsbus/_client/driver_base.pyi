from odsbus._client.driver_base import *  # noqa: F403

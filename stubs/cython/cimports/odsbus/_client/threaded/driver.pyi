from odsbus._client.threaded.driver import *  # noqa: F403

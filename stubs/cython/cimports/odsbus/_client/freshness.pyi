from odsbus._client.freshness import *  # noqa: F403

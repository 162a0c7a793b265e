from odsbus._client.core.objects.freshness import *  # noqa: F403

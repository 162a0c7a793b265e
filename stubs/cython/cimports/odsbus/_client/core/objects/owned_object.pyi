from odsbus._client.core.objects.owned_object import *  # noqa: F403

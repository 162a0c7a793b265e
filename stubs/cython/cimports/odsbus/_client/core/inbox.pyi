from odsbus._client.core.inbox import *  # noqa: F403

from odsbus._client.core.outbox import *  # noqa: F403

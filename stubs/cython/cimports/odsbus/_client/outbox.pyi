from odsbus._client.outbox import *  # noqa: F403

from forking import *  # noqa: F403

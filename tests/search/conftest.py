from tests.values.conftest import *  # noqa: F403

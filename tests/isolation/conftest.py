import pytest

from tests.writes.conftest import another_program, configure  # noqa: F401

pytest.register_assert_rewrite("tests.isolation.helpers")

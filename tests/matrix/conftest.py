from tests.acceptance.conftest import own_fleet, rabbit

__all__ = ["own_fleet", "rabbit"]

from tests.values.conftest import (  # noqa: F401
    answered,
    create,
    forget_models,
    rows_of,
    serve,
    source,
    transactional_db,
)

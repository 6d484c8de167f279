from tests.labelling.conftest import embedded, models  # noqa: F401

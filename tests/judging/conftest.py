import pytest

from fairseq_ext.errors import InputError
from fairseq_ext.judging.similarity import load_encoder


@pytest.fixture(scope="session")
def minilm():
    """A real encoder. It is downloaded once."""
    try:
        return load_encoder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    except InputError as error:
        pytest.skip(str(error))

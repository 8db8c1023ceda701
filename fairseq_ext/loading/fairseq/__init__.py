"""fairseq's own checkpoints. Importing this package imports fairseq."""

from fairseq_ext.compat.guest import import_fairseq

import_fairseq()

"""The process on a further GPU. It answers each batch with its results, or with why it failed."""

import contextlib
import sys
from multiprocessing.connection import Connection

from fairseq_ext.translation.ensemble import Ensemble, checked_groups


def serve(connection: Connection) -> None:
    try:
        options, places = connection.recv()
        (group,) = (each for each in checked_groups(options) if each.places == places)
        ensemble = Ensemble(group, options, lambda _: None)
        connection.send(True)
        while True:
            batch = connection.recv()
            connection.send(ensemble.run(ensemble.workers(batch.direction), [batch])[0])
    except Exception as error:  # the command goes on without this GPU, and meets any fault of the input itself
        with contextlib.suppress(OSError):
            connection.send(str(error))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))

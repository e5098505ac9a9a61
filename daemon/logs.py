"""The daemon's own log, on stderr."""

import logging


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(session)s %(message)s", defaults={"session": "-"})
    )
    logger = logging.getLogger("pinfold")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)

"""People give the hub's client a huge timeout to mean none. Past 24 days, it fails on every connection."""

LONGEST_SECONDS = 24 * 60 * 60


def cap_hub_timeouts() -> None:
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, LONGEST_SECONDS)

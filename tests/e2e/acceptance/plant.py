"""Histories as they would be if a broker had lost or repeated one record."""


def _is_read_of(event, record):
    return event["kind"] == "read" and event["id"] == record.id


def loss(events, record):
    """It was acknowledged, and nobody got it."""
    return (event for event in events if not _is_read_of(event, record))


def duplicate(events, record):
    """It was stored twice, and every reader got both. No other record shows anything amiss."""
    for event in events:
        yield event
        if _is_read_of(event, record):
            # Half an offset on, so that the later records can keep theirs.
            yield event | {"offset": event["offset"] + 0.5}

"""Plants a lost or a duplicated record in a history, to prove that the checker finds it."""


def _is_read_of(event, record):
    return event["kind"] == "read" and event["id"] == record.id


def loss(events, record):
    """Plants a record that was acknowledged, but that no reader got."""
    return (event for event in events if not _is_read_of(event, record))


def duplicate(events, record):
    """Plants a record that was stored twice, and that every reader got twice.

    All other records stay valid.
    """
    for event in events:
        yield event
        if _is_read_of(event, record):
            # Half an offset on, so that the later records can keep theirs.
            yield event | {"offset": event["offset"] + 0.5}

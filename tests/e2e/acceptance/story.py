"""Made-up histories, for the tests of the checker."""

from .checker import check


def kinds(history):
    return {finding.kind for finding in check(history)}


class Story:
    """A made-up history, about one partition. Each event takes a second."""

    def __init__(self, **cleaning):
        self.events = []
        self.add("topic", topic="t", partitions=1, **cleaning)

    def __iter__(self):
        return iter(self.events)

    @property
    def now(self):
        return self.events[-1]["at"]

    def add(self, kind, after_s=1, **fields):
        at = self.now + after_s if self.events else 0
        self.events.append({"kind": kind, "at": at, **fields})
        return self

    def send(self, name, offset=None, **fields):
        """It is acknowledged if it has an offset."""
        plain = {"client": "p", "topic": "t", "key": None, "tombstone": False, "unit": None, "source": None}
        self.add("send", id=name, partition=0, digest=0, **plain | fields)
        return self if offset is None else self.add("ack", id=name, offset=offset)

    def end(self, unit, told, offset=None):
        """Asks for the commit. `told` is None if no response comes."""
        if offset is not None:
            self.add("offsets", unit=unit, group="g", offsets=[[0, offset]])
        self.add("commit", unit=unit)
        return self if told is None else self.add("outcome", unit=unit, committed=told)

    def read(self, reader, text, topic="t"):
        """`text` is like "a0 b1": names, each with its offset."""
        for name, *offset in text.split():
            offset = int("".join(offset))
            self.add("read", reader=reader, topic=topic, partition=0, offset=offset, id=name, digest=0)
        return self

    def read_all(self, text, reader="r"):
        return self.read(reader, text).add("finish", reader=reader)

    def join(self, reader, text):
        return self.add("assign", reader=reader, group="g").read(reader, text)

    def look_up(self, offset):
        return self.add("lookup", client="c", group="g").respond(offset)

    def respond(self, offset):
        return self.add("position", client="c", group="g", offsets=[[0, offset]])

    def wait(self, seconds):
        return self.add("notice", after_s=seconds)


def three(**cleaning):
    return Story(**cleaning).send("a", 0).send("b", 1).send("c", 2)

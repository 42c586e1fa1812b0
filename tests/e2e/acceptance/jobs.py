"""The checker's rules for the job queue.

A delivery is known by its job and its count. A worker may never see one, since the response may be lost. An
acknowledgement that comes after its job was finished succeeds without effect, so even a job whose accept was
confirmed may have a dead letter.
"""

from collections import Counter

from .findings import Finding, Kind

ACCEPT, RELEASE, REJECT = "accept", "release", "reject"


def check_jobs(facts):
    if not facts.queue:
        return
    for record in facts.records.values():
        if record.place[0] == facts.queue["topic"]:
            deliveries, settlements = facts.deliveries[record], facts.settlements[record]
            yield from _deliveries(record, deliveries, facts.queue["delivery_limit"])
            yield from _nothing_after_the_end(record, deliveries, settlements)
            yield from _end(facts, record, deliveries, settlements)
    for record, letter in facts.dead_letters:
        was_rejected = any(it.outcome == REJECT and it.may_count for it in facts.settlements[record])
        if not was_rejected and letter["count"] != facts.queue["delivery_limit"]:
            yield Finding(
                Kind.JOB_GIVEN_UP, f"{record.id} became a dead letter at delivery {letter['count']}"
            )


def _deliveries(record, deliveries, limit):
    for count, times in Counter(delivery.count for delivery in deliveries).items():
        if times > 1:
            yield Finding(
                Kind.JOB_REPEATED, f"{record.id} was delivered {times} times with the count {count}"
            )
        if not 1 <= count <= limit:
            yield Finding(
                Kind.JOB_BEYOND_LIMIT, f"{record.id} was delivered with the count {count} of {limit}"
            )
    for delivery in deliveries:
        if record.due_at is not None and delivery.at < record.due_at:
            yield Finding(Kind.JOB_EARLY, f"{record.id} came {record.due_at - delivery.at:.3f} s early")


def _nothing_after_the_end(record, deliveries, settlements):
    """A delivery that was under way before the confirmation is excused, however late its worker noted it."""
    for end in settlements:
        if end.confirmed and end.outcome != RELEASE:
            for delivery in deliveries:
                if delivery.count > end.count and delivery.polled_at > end.answered_at:
                    after = f"after the {end.outcome} of delivery {end.count}"
                    yield Finding(Kind.JOB_REPEATED, f"{record.id} had delivery {delivery.count} {after}")


def _end(facts, record, deliveries, settlements):
    """A job is accepted, or each reader of all that the cluster has finds its dead letter."""
    last = max((delivery.count for delivery in deliveries), default=0)
    # A later delivery shows that an accept without a response was not stored.
    accepts = [it for it in settlements if it.outcome == ACCEPT and it.may_count]
    if not record.is_due() or any(it.confirmed or it.count == last for it in accepts):
        return
    for reader in facts.finished_at:
        if reader not in facts.restores and reader not in facts.dead_letter_readers[record]:
            yield Finding(Kind.JOB_LOST, f"{record.id} was not accepted, and {reader} got no dead letter")

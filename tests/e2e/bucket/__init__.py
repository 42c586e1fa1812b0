"""The bucket: tiered storage, restore points, and recovery from disaster."""

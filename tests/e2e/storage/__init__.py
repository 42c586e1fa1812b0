"""The log on disk: file formats, retention, compaction, recovery, corruption and full disks."""

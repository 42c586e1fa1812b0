# Prometheus alert rules. They take one job, named ringlane, to be one cluster.
groups:
  - name: ringlane
    rules:
      - alert: RinglaneDown
        expr: up{job="ringlane"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: RinglaneNotReady
        expr: ringlane_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is not ready; its /readyz says why."}
      - alert: RinglaneNoController
        expr: sum by (job) (ringlane_is_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No node controls the cluster; start a majority of the voters."}
      - alert: RinglaneOfflinePartitions
        expr: max by (job) (ringlane_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have no leader."}
      - alert: RinglaneUnderReplicated
        expr: sum by (job) (ringlane_under_replicated_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} partitions have a replica out of sync."}
      - alert: RinglaneOfflineReplicas
        expr: ringlane_offline_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has damaged or unreadable replicas; its log names them."}
      - alert: RinglaneDiskLow
        expr: ringlane_disk_free_bytes / ringlane_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."}
      - alert: RinglaneDiskFull
        expr: ringlane_full_replicas > 0 and ringlane_disk_free_bytes < 1e9
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses writes for want of space."}
      - alert: RinglaneNodeDegraded
        expr: max by (job) (ringlane_degraded_nodes) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} node(s) have handed over because a disk is full, hung or failing."}
      - alert: RinglaneSlowDisk
        expr: histogram_quantile(0.99, rate(ringlane_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}."}
      - alert: RinglaneShardStalls
        expr: increase(ringlane_shard_stalls_total[5m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is being held up."}
      - alert: RinglaneTurningClientsAway
        expr: increase(ringlane_accept_errors_total[5m]) + increase(ringlane_connections_refused_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is at a limit on connections or open files."}
      - alert: RinglaneFailedLogins
        expr: sum by (job, instance) (rate(ringlane_failed_logins_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Logins keep failing on {{ $labels.instance }}."}
      - alert: RinglaneGroupFallingBehind
        # Jobs that are not due yet are no backlog.
        expr: |
          max by (job, group, topic) (
            ringlane_group_lag_records > 100000 and delta(ringlane_group_lag_records[15m]) > 0
            unless ringlane_group_lag_records - ignoring (state) ringlane_share_group_records{state="waiting"} <= 100000
          )
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}."}
      - alert: RinglaneDeadLettersWaiting
        expr: max by (job, group, topic) (ringlane_share_group_records{state="dead_letter"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} cannot write {{ $value }} dead letters from {{ $labels.topic }}."}
      - alert: RinglaneRestorePointOld
        expr: max by (job) (ringlane_restore_point_age_seconds) > 900
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The last restore point is {{ $value | humanizeDuration }} old; cluster status says why."}
      - alert: RinglaneUploadLag
        # The writes since the last restore point always count as lag.
        expr: |
          ringlane_bucket_upload_lag_bytes > 2 ^ 30
          and ringlane_bucket_upload_lag_bytes > sum without (shard) (increase(ringlane_produced_bytes_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B that the bucket lacks."}
      - alert: RinglaneCertificateExpiring
        expr: ringlane_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.file }} on {{ $labels.instance }} ends soon; replace it, and send SIGHUP."}

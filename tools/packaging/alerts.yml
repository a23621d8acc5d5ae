# Prometheus alert rules for Penstock, which docs/monitoring.md explains.
# They take each cluster to be one job, with a name that starts with "penstock".
groups:
  - name: penstock-nodes
    rules:
      - alert: PenstockDown
        expr: up{job=~"penstock.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't be scraped."
      - alert: PenstockStuck
        expr: penstock_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A thread of {{ $labels.instance }} is stuck. Its /healthz says which."
      - alert: PenstockNotReady
        expr: penstock_ready == 0 and penstock_healthy == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} isn't ready. Its /readyz says why."
      - alert: PenstockQuorumLost
        expr: max by (job) (penstock_quorum_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The quorum of {{ $labels.job }} has no leader, so no partition can fail over."
      - alert: PenstockVoterSilent
        expr: max by (job) (penstock_quorum_silent_voters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} voter(s) of {{ $labels.job }} aren't heard from."
      # Here and for offline partitions, a node that is cut off has old metadata and doesn't count.
      - alert: PenstockBrokerFenced
        expr: >-
          max by (job) (penstock_brokers{state="fenced"}
          and on (job, instance) penstock_quorum_has_leader == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} broker(s) of {{ $labels.job }} are fenced."

  - name: penstock-partitions
    rules:
      - alert: PenstockPartitionsOffline
        expr: max by (job) (penstock_offline_partitions and penstock_quorum_has_leader == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partition(s) of {{ $labels.job }} have no leader."
      - alert: PenstockUnderMinIsr
        expr: sum by (job) (penstock_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partition(s) of {{ $labels.job }} refuse acks=all."
      - alert: PenstockUnderReplicated
        expr: sum by (job) (penstock_under_replicated_partitions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partition(s) of {{ $labels.job }} have a replica out of sync."
      - alert: PenstockFollowerLagging
        expr: max by (job, follower) (penstock_replica_lag_seconds) > 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.follower }} of {{ $labels.job }} doesn't keep up with its leaders."
      # This counts occasions, since one restart shrinks as many sets as it has partitions.
      - alert: PenstockIsrFlapping
        expr: changes(penstock_isr_shrinks_total[15m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync."
      - alert: PenstockReplicasOffline
        expr: penstock_replicas{state="offline"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replica(s) on {{ $labels.instance }} have failed. Its log says why."
      - alert: PenstockReplicasDamaged
        expr: penstock_damaged_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replica(s) on {{ $labels.instance }} have damaged batches that no peer has mended."
      - alert: PenstockOffsetsLost
        expr: penstock_lost_offsets > (penstock_lost_offsets offset 1h or 0 * penstock_lost_offsets)
        labels: {severity: critical}
        annotations:
          summary: "Consumers of {{ $labels.instance }} pass over {{ $value }} lost offset(s)."
      # Such an election often comes between a start and its first scrape, and so shows no increase.
      - alert: PenstockUncleanElection
        expr: >-
          increase(penstock_unclean_elections_total[1h]) > 0
          or (penstock_unclean_elections_total > 0 and time() - penstock_start_time_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} took over a partition that may have lost records."

  - name: penstock-disks
    rules:
      - alert: PenstockFolderMissing
        expr: penstock_disk_present == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.instance }} is missing, or doesn't answer."
      - alert: PenstockDiskFull
        expr: penstock_disk_free_bytes < ignoring (folder) group_left 1.1 * penstock_disk_reserved_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.instance }} is down to its reserve, where produce is refused."
      - alert: PenstockDiskLow
        expr: >-
          (penstock_disk_free_bytes - ignoring (folder) group_left penstock_disk_reserved_bytes)
          / penstock_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.instance }} has under a tenth of its room left."
      - alert: PenstockSlowSyncs
        expr: histogram_quantile(0.99, rate(penstock_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred {{ $labels.kind }} syncs on {{ $labels.instance }} takes over half a second."

  - name: penstock-load
    rules:
      - alert: PenstockSlowProduce
        expr: >-
          histogram_quantile(0.99, rate(penstock_request_duration_seconds_bucket{request="Produce"}[5m]))
          > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred produces with acks={{ $labels.acks }} on {{ $labels.instance }} takes over a second."
      - alert: PenstockProduceErrors
        expr: rate(penstock_produce_errors_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering producers with {{ $labels.error }}."
      - alert: PenstockShardSaturated
        expr: rate(penstock_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses nearly all of its core."
      # A group's series moves to another instance with its coordinator.
      - alert: PenstockConsumerFallingBehind
        expr: >-
          max by (job, group, topic) (penstock_consumer_lag_records) > 10000
          and max by (job, group, topic) (penstock_consumer_lag_records)
          > max by (job, group, topic) (penstock_consumer_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}, and losing ground."

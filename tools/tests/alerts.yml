# Unit tests of the alert rules, for `promtool test rules`. Each lists all that fires at a moment.
rule_files: [../packaging/alerts.yml]
tests:
  - name: a node that is down, stuck or long unready alerts, and one that restarts doesn't
    interval: 1m
    input_series:
      - {series: 'up{job="penstock", instance="a"}', values: 0x60}
      - {series: 'up{job="penstock", instance="b"}', values: 1 0 1x58}
      - {series: 'up{job="other", instance="c"}', values: 0x60}
      - {series: 'penstock_healthy{job="penstock", instance="b"}', values: 1x60}
      - {series: 'penstock_ready{job="penstock", instance="b"}', values: 0x5 1x54}
      - {series: 'penstock_healthy{job="penstock", instance="d"}', values: 0x60}
      - {series: 'penstock_ready{job="penstock", instance="d"}', values: 0x60}
      - {series: 'penstock_healthy{job="penstock", instance="e"}', values: 1x60}
      - {series: 'penstock_ready{job="penstock", instance="e"}', values: 0x60}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockDown", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockStuck", instance="d"}', value: 1}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PenstockDown", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockStuck", instance="d"}', value: 1}
          - {labels: '{alertname="PenstockNotReady", instance="e"}', value: 1}

  - name: the quorum is lost only when no node has a leader
    interval: 1m
    input_series:
      - {series: 'penstock_quorum_has_leader{job="penstock", instance="a"}', values: 0x60}
      - {series: 'penstock_quorum_has_leader{job="penstock", instance="b"}', values: 1x9 0x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PenstockQuorumLost"}', value: 1}

  - name: what a node that is cut off says of the cluster doesn't count
    interval: 1m
    input_series:
      - {series: 'penstock_quorum_has_leader{job="penstock", instance="a"}', values: 0x60}
      - {series: 'penstock_offline_partitions{job="penstock", instance="a"}', values: 3x60}
      - {series: 'penstock_brokers{job="penstock", instance="a", state="fenced"}', values: 1x60}
      - {series: 'penstock_quorum_has_leader{job="penstock", instance="b"}', values: 1x60}
      - {series: 'penstock_offline_partitions{job="penstock", instance="b"}', values: 0x9 3x50}
      - {series: 'penstock_brokers{job="penstock", instance="b", state="fenced"}', values: 0x9 1x50}
      - {series: 'penstock_brokers{job="penstock", instance="b", state="active"}', values: 2x60}
      - {series: 'penstock_quorum_silent_voters{job="penstock", instance="b"}', values: 0x9 1x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PenstockPartitionsOffline"}', value: 1}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PenstockPartitionsOffline"}', value: 1}
          - {labels: '{alertname="PenstockBrokerFenced"}', value: 1}
          - {labels: '{alertname="PenstockVoterSilent"}', value: 1}

  - name: a follower that stays behind alerts, until it is back
    interval: 1m
    input_series:
      - {series: 'penstock_under_replicated_partitions{job="penstock", instance="a"}', values: 4x9 0x50}
      - {series: 'penstock_under_min_isr_partitions{job="penstock", instance="a"}', values: 1x9 0x50}
      - {series: 'penstock_replica_lag_seconds{job="penstock", instance="a", follower="2"}', values: 60+60x9 0x50}
      - {series: 'penstock_replica_lag_seconds{job="penstock", instance="a", follower="3"}', values: 0.1x60}
      - {series: 'penstock_replicas{job="penstock", instance="a", state="offline"}', values: 1x9 0x50}
      - {series: 'penstock_replicas{job="penstock", instance="a", state="online"}', values: 9x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockUnderMinIsr"}', value: 1}
          - {labels: '{alertname="PenstockReplicasOffline", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="PenstockUnderMinIsr"}', value: 1}
          - {labels: '{alertname="PenstockReplicasOffline", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockUnderReplicated"}', value: 1}
          - {labels: '{alertname="PenstockFollowerLagging"}', value: 1}
      - expr: *firing
        eval_time: 11m
        exp_samples: []

  - name: damage alerts unless it is soon mended
    interval: 1m
    input_series:
      - {series: 'penstock_damaged_replicas{job="penstock", instance="a"}', values: 1x60}
      - {series: 'penstock_damaged_replicas{job="penstock", instance="b"}', values: 0 1 0x58}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockReplicasDamaged", instance="a"}', value: 1}

  - name: lost offsets alert for an hour, even if the broker's first scrape has them
    interval: 1m
    input_series:
      - {series: 'penstock_lost_offsets{job="penstock", instance="a"}', values: 3x90}
      - {series: 'penstock_lost_offsets{job="penstock", instance="b"}', values: 0x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="PenstockOffsetsLost", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: many shrinks at once aren't flapping
    interval: 1m
    input_series:
      - {series: 'penstock_isr_shrinks_total{job="penstock", instance="a"}', values: 0 5000x59}
      - {series: 'penstock_isr_shrinks_total{job="penstock", instance="b"}', values: 0+1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PenstockIsrFlapping", instance="b"}', value: 1}

  - name: an unclean election alerts for an hour, even if it came before the first scrape
    interval: 1m
    input_series:
      - {series: 'penstock_unclean_elections_total{job="penstock", instance="a"}', values: 1x90}
      - {series: 'penstock_start_time_seconds{job="penstock", instance="a"}', values: 0x90}
      - {series: 'penstock_unclean_elections_total{job="penstock", instance="b"}', values: 0x4 1x85}
      - {series: 'penstock_start_time_seconds{job="penstock", instance="b"}', values: -9999x90}
      - {series: 'penstock_unclean_elections_total{job="penstock", instance="c"}', values: 1x90}
      - {series: 'penstock_start_time_seconds{job="penstock", instance="c"}', values: -9999x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PenstockUncleanElection", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockUncleanElection", instance="b"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples: []

  - name: a disk is low, then full, by the room above its reserve
    interval: 1m
    input_series:
      - {series: 'penstock_disk_reserved_bytes{job="penstock", instance="a"}', values: 100x60}
      - {series: 'penstock_disk_size_bytes{job="penstock", instance="a", folder="/x"}', values: 1000x60}
      - {series: 'penstock_disk_free_bytes{job="penstock", instance="a", folder="/x"}', values: 150x19 100x40}
      - {series: 'penstock_disk_size_bytes{job="penstock", instance="a", folder="/y"}', values: 1000x60}
      - {series: 'penstock_disk_free_bytes{job="penstock", instance="a", folder="/y"}', values: 250x60}
      - {series: 'penstock_disk_present{job="penstock", instance="a", folder="/z"}', values: 1x19 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PenstockDiskLow", instance="a"}', value: 1}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="PenstockDiskLow", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockDiskFull", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockFolderMissing", instance="a"}', value: 1}

  - name: slow syncs and produces alert, and fetches that wait don't
    interval: 1m
    input_series:
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="a", kind="journal", le="0.25"}', values: 0+90x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="a", kind="journal", le="2"}', values: 0+90x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="a", kind="journal", le="4"}', values: 0+100x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="a", kind="journal", le="+Inf"}', values: 0+100x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="b", kind="journal", le="0.25"}', values: 0+999x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="b", kind="journal", le="2"}', values: 0+999x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="b", kind="journal", le="4"}', values: 0+1000x60}
      - {series: 'penstock_sync_duration_seconds_bucket{job="penstock", instance="b", kind="journal", le="+Inf"}', values: 0+1000x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="a", request="Produce", acks="all", le="0.25"}', values: 0+90x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="a", request="Produce", acks="all", le="2"}', values: 0+90x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="a", request="Produce", acks="all", le="4"}', values: 0+100x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="a", request="Produce", acks="all", le="+Inf"}', values: 0+100x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="b", request="Fetch", le="0.25"}', values: 0+0x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="b", request="Fetch", le="2"}', values: 0+0x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="b", request="Fetch", le="4"}', values: 0+10x60}
      - {series: 'penstock_request_duration_seconds_bucket{job="penstock", instance="b", request="Fetch", le="+Inf"}', values: 0+10x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PenstockSlowSyncs", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockSlowProduce", instance="a"}', value: 1}

  - name: errors and load alert only when they last
    interval: 1m
    input_series:
      - {series: 'penstock_produce_errors_total{job="penstock", instance="a", error="NotEnoughReplicas"}', values: 0+1x60}
      - {series: 'penstock_produce_errors_total{job="penstock", instance="b", error="NotLeaderOrFollower"}', values: 0 500x59}
      - {series: 'penstock_shard_cpu_seconds_total{job="penstock", instance="a", shard="0"}', values: 0+58x60}
      - {series: 'penstock_shard_cpu_seconds_total{job="penstock", instance="b", shard="0"}', values: 0+30x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PenstockProduceErrors", instance="a"}', value: 1}
          - {labels: '{alertname="PenstockShardSaturated", instance="a"}', value: 1}

  - name: only a group that is far behind and losing ground alerts
    interval: 1m
    input_series:
      - {series: 'penstock_consumer_lag_records{job="penstock", instance="a", group="losing", topic="t"}', values: 20000+100x60}
      - {series: 'penstock_consumer_lag_records{job="penstock", instance="a", group="gaining", topic="t"}', values: 90000-100x60}
      - {series: 'penstock_consumer_lag_records{job="penstock", instance="a", group="near", topic="t"}', values: 0+10x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PenstockConsumerFallingBehind"}', value: 1}

# Every supervisor of a namespace reports the same figures, so the rules take the max of them and never the sum.
groups:
  - name: roundsman
    rules:
      - alert: RoundsmanDown
        expr: max by (job) (up{job=~"roundsman.*"}) == 0 or absent(up{job=~"roundsman.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No supervisor answers, so stuck and lost tasks go unnoticed.
          description: Start `roundsman up --listen PORT`. Tasks go on meanwhile.

      - alert: RoundsmanRedisDown
        expr: max by (job) (roundsman_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The supervisor cannot reach Redis, and so can raise no alarm of its own.
          description: Start Redis, then run `roundsman doctor`.

      - alert: RoundsmanPartStopped
        expr: max by (job, part) (roundsman_part_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The supervisor's {{ $labels.part }} has stopped or hangs.
          description: Read its log, and restart it.

      - alert: RoundsmanNotListening
        expr: max by (job) (roundsman_listening) == 0 and max by (job) (roundsman_paused) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: All verdicts are held, because the reducer is away or behind, or Redis is full.
          description: Run `roundsman doctor`.

      - alert: RoundsmanLeftPaused
        expr: max by (job) (roundsman_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Supervision has been paused for an hour.
          description: Run `roundsman supervision resume`.

      - alert: RoundsmanReducerBehind
        expr: max by (job) (roundsman_reducer_lag_seconds) > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The reducer is {{ $value | humanizeDuration }} behind.
          description: Add one with `roundsman up --only reducer`.

      - alert: RoundsmanChecksOverdue
        expr: max by (job) (roundsman_overdue_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Probes or checks wait {{ $value | humanizeDuration }} for beat.
          description: See that beat is running and can reach the broker.

      - alert: RoundsmanBrakeOn
        expr: max by (job) (roundsman_brake_on) == 1
        labels: {severity: critical}
        annotations:
          summary: Much of the fleet is stuck at once, so the cause is likely shared.
          description: Look at what the stuck tasks depend on. They are recovered as trials succeed.

      - alert: RoundsmanWorkNotTaken
        expr: max by (job, code) (roundsman_alarms_open{code=~"no_consumer|not_consuming|other_broker|broker_unreachable|jobs_behind"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Work waits that nobody takes ({{ $labels.code }}).
          description: Run `roundsman status`, which names the queue or the node.

      - alert: RoundsmanNewAlarm
        expr: max by (job) (increase(roundsman_alarms_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something needs a person.
          description: Run `roundsman status`. Drop this rule if notices reach the same people.

      - alert: RoundsmanFailedForGood
        expr: max by (job) (increase(roundsman_recoveries_total{action="fail"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A dispatch was failed for good.
          description: Run `roundsman show ID` to see why, and `roundsman requeue ID` to run it again.

      - alert: RoundsmanNoticesFailing
        expr: max by (job) (roundsman_notices_waiting) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Notices do not reach their target.
          description: The log of the jobs process names the target and the cause.

      - alert: RoundsmanEventsUnused
        expr: max by (job, cause) (increase(roundsman_events_unused_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events could not be used ({{ $labels.cause }}).
          description: Run `roundsman events --rejected`, or raise the limits in [retention].

groups:
  - name: perfwhen
    rules:
      - alert: PerfwhenIncident
        expr: increase(perfwhen_incidents_total[10m]) > 0 or perfwhen_incidents_open > 0
        labels:
          severity: warning
        annotations:
          summary: "The condition of {{ $labels.watch }} held on {{ $labels.instance }}"

      # Silence means nothing while much of the time goes unobserved, or the watch has stopped.
      # The kernel throttles the timers of idle and nohz_full CPUs on healthy hosts too, so throttled
      # time counts only once more than half of all the time is missed.
      - alert: PerfwhenBlind
        expr: >-
          rate(perfwhen_unobserved_seconds_total[10m]) - rate(perfwhen_throttled_seconds_total[10m])
          > rate(perfwhen_observed_seconds_total[10m]) / 10
          or rate(perfwhen_unobserved_seconds_total[10m]) > rate(perfwhen_observed_seconds_total[10m])
          or rate(perfwhen_ticks_total[10m]) == 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.watch }} on {{ $labels.instance }} misses much of the time"

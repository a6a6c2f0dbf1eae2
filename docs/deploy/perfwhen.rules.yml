groups:
  - name: perfwhen
    rules:
      - alert: PerfwhenIncident
        expr: (increase(perfwhen_incidents_total[10m]) > 0 or perfwhen_incidents_open > 0) unless perfwhen_spans_total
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

  - name: perfwhen-why
    rules:
      - alert: PerfwhenStalls
        expr: increase(perfwhen_stalled_seconds_total[10m]) > 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.watch }} on {{ $labels.instance }} lost more than a second to {{ $labels.cause }}"

      - alert: PerfwhenHung
        expr: perfwhen_incidents_open > 0 and perfwhen_spans_total
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A thread under {{ $labels.watch }} on {{ $labels.instance }} is stalled, and does not go on"

      - alert: PerfwhenStallsUnexplained
        expr: >-
          rate(perfwhen_unobserved_spans_total[10m]) > rate(perfwhen_spans_total[10m]) / 100
          or (rate(perfwhen_capped_total[10m]) + rate(perfwhen_lost_total[10m]) > 0 and perfwhen_spans_total)
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.watch }} on {{ $labels.instance }} cannot explain all stalls"

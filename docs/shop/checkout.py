#!/usr/bin/python3
"""The shop's front end. It sells items, and prints how long the sales took."""

import statistics
import time

import psycopg2

db = psycopg2.connect("")
db.autocommit = True
cursor = db.cursor()

while True:
    times_ms = []
    for sale in range(300):
        start = time.monotonic()
        cursor.execute("update stock set sold = sold + 1 where item = %s", [sale % 100])
        times_ms.append((time.monotonic() - start) * 1000)
        time.sleep(0.01)
    percentiles = statistics.quantiles(times_ms, n=100)
    print(f"checkout: p50 {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms", flush=True)

#!/usr/bin/python3
"""The shop's billing job. Twice a second, it writes an invoice for what has been sold."""

import time

import psycopg2

PRICES = [(item, 100 + item) for item in reversed(range(40_000))]


def price_of(wanted):
    for item, price in PRICES:
        if item == wanted:
            return price


def bill(db):
    with db, db.cursor() as cursor:
        cursor.execute("select item, sold from stock for update")
        total = 0
        for item, sold in cursor.fetchall():
            total += sold * price_of(item)
        cursor.execute("update stock set sold = 0")
        cursor.execute("insert into invoices values (%s)", [total])


db = psycopg2.connect("")
while True:
    bill(db)
    time.sleep(0.5)

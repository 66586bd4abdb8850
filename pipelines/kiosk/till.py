"""Prints made-up sales as lines of JSON: one for each hour of March 2025 that is in the range."""

import argparse
import json
from datetime import UTC, datetime, timedelta

parser = argparse.ArgumentParser()
parser.add_argument("--since", type=datetime.fromisoformat, required=True)
parser.add_argument("--until", type=datetime.fromisoformat, required=True)
options = parser.parse_args()

for hour in range(31 * 24):
    sold_at = datetime(2025, 3, 1, tzinfo=UTC) + timedelta(hours=hour)
    if options.since <= sold_at < options.until:
        amount = f"{1 + hour % 9}.{hour * 35 % 100:02}"
        print(json.dumps({"id": hour + 1, "member_id": 1 + hour % 12, "amount": amount, "sold_at": str(sold_at)}))

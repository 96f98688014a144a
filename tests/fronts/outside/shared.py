import os

URL, ADDRESS, KEY = (os.environ[name] for name in ("URL", "ADDRESS", "KEY"))
QUERY = "How long does a refund take?"
TEXTS = ["The canteen is closed on Sundays.", "Refunds reach your account within five days.", "Parking is free."]

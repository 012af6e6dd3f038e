"""Ask the broker at ZCOLL_BROKER about a job, or about all. See docs/protocol.md.

    ZCOLL_BROKER=127.0.0.1:7733 python3 examples/ask_broker.py [JOB]

The keys come from `zcoll keys`, so that the token is found as a rank would find it.
"""

import json
import os
import subprocess
import sys

import msgpack
import zmq

keys = json.loads(subprocess.check_output(["zcoll", "keys"]))
broker = zmq.Context().socket(zmq.DEALER)
broker.linger = 0
broker.curve_serverkey = keys["server_public"].encode()
broker.curve_publickey = keys["client_public"].encode()
broker.curve_secretkey = keys["client_secret"].encode()
broker.connect(f"tcp://{os.environ['ZCOLL_BROKER']}")
broker.send(msgpack.packb({"type": "status", "job": "".join(sys.argv[1:2])}))
while broker.poll(10_000):
    record = msgpack.unpackb(broker.recv(), unicode_errors="replace")
    if record["type"] == "refused":
        sys.exit(record["text"])
    if record["type"] == "status":
        print(json.dumps(record["jobs"], indent=2))
        sys.exit()
sys.exit("no answer: is the broker there, and is the token the same?")

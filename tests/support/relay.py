"""An SSH ProxyCommand: `python relay.py HOST PORT LOG` logs the port and relays stdio to it."""

RELAY = """
import os, socket, sys, threading
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
print(sys.argv[2], file=open(sys.argv[3], "a"), flush=True)
def send():
    while data := os.read(0, 65536):
        connection.sendall(data)
    os._exit(0)
threading.Thread(target=send, daemon=True).start()
while data := connection.recv(65536):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
"""

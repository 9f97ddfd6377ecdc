"""fairseq's commands without the seconds that their imports take: a warm process forks for each.

`warm.py SOCKET` serves. `warm.py SOCKET train ...` then behaves as `fairseq-train ...` does.
The tests of interruptions and of fairseq's own commands start the real ones.
"""

import gc
import json
import os
import runpy
import socket
import sys
from importlib import import_module

HEAVY = """fairseq fairseq_cli fairseq_fsic torch._dynamo torch.utils.tensorboard peft
transformers.models.auto.processing_auto transformers.models.idefics3.modeling_idefics3"""


def serve(address):
    """Returns only in a forked process, with the name of its command."""
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print(flush=True)
        if os.environ.get("FSIC_STAND_IN"):
            runpy.run_path(os.path.join(os.path.dirname(__file__), "standin.py"))["install"]()
        sys.modules["triton"] = None  # once it is frozen, it prints its leaks as a process ends
        for module in HEAVY.split():
            import_module(module)
        # fairseq abandons its loaders, and torch then waits so long for each of their workers.
        import_module("torch.utils.data._utils").MP_STATUS_CHECK_INTERVAL = 0.2
        gc.freeze()  # or each process would walk through all of that as it ends
        while True:
            with server.accept()[0] as client:
                streams = socket.recv_fds(client, 1, 3)[1]
                folder, environment, tool, *arguments = json.loads(client.makefile().readline())
                if not (child := os.fork()):
                    for number, stream in enumerate(streams):
                        os.dup2(stream, number)
                    os.chdir(folder)
                    os.environ.update(environment)
                    sys.argv = [f"fairseq-{tool}", *arguments]
                    return tool
                for stream in streams:
                    os.close(stream)
                client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def ask(address, *command):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([os.getcwd(), dict(os.environ), *command]).encode() + b"\n")
        return int(server.recv(16))


if __name__ == "__main__":
    del sys.path[0]  # the tests' folders would hide packages of the same names
    if sys.argv[2:]:
        sys.exit(ask(*sys.argv[1:]))
    import_module(f"fairseq_cli.{serve(sys.argv[1])}").cli_main()
